"""TensorFlow's messages, in the notation of `nnferry.wire.proto_schema`. Nested types go by flat names.

The roots are GraphDef, SavedModel and MetaGraphDef; BundleHeaderProto, BundleEntryProto and TrackableObjectGraph in a
checkpoint; and VariableDef in a collection's bytes. `Any` is a plain message here, so a text file that spells one
out as `[type.googleapis.com/...] { ... }` needs `keep_unknown`.
"""

from nnferry.wire.proto_schema import Schema

_DATA_TYPES = """
FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 BFLOAT16 QINT16 QUINT16 UINT16
COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ
FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN
"""
# Types are numbered from 1, and each has a reference type 100 further on.
_DATA_TYPE_ENUM = "DataType = DT_INVALID 0, " + ", ".join(
    f"DT_{name} {number}, DT_{name}_REF {number + 100}" for number, name in enumerate(_DATA_TYPES.split(), 1)
)

_GRAPH = """
GraphDef: 1 node NodeDef[], 2 library FunctionDefLibrary, 3 version int32, 4 versions VersionDef,
    5 debug_info GraphDebugInfo
VersionDef: 1 producer int32, 2 min_consumer int32, 3 bad_consumers int32[] packed
NodeDef: 1 name string, 2 op string, 3 input string[], 4 device string, 5 attr {string:AttrValue},
    6 experimental_debug_info ExperimentalDebugInfo, 7 experimental_type FullTypeDef
AttrValue: 1 list ListValue @value, 2 s bytes @value, 3 i int64 @value, 4 f float @value, 5 b bool @value,
    6 type DataType @value, 7 shape TensorShapeProto @value, 8 tensor TensorProto @value,
    9 placeholder string @value, 10 func NameAttrList @value
ListValue: 2 s bytes[], 3 i int64[] packed, 4 f float[] packed, 5 b bool[] packed, 6 type DataType[] packed,
    7 shape TensorShapeProto[], 8 tensor TensorProto[], 9 func NameAttrList[]
NameAttrList: 1 name string, 2 attr {string:AttrValue}

TensorProto: 1 dtype DataType, 2 tensor_shape TensorShapeProto, 3 version_number int32, 4 tensor_content bytes bulk,
    5 float_val float[] packed bulk, 6 double_val double[] packed bulk, 7 int_val int32[] packed,
    8 string_val bytes[], 9 scomplex_val float[] packed, 10 int64_val int64[] packed, 11 bool_val bool[] packed,
    12 dcomplex_val double[] packed, 13 half_val int32[] packed, 14 resource_handle_val ResourceHandleProto[],
    15 variant_val VariantTensorDataProto[], 16 uint32_val uint32[] packed, 17 uint64_val uint64[] packed,
    18 float8_val bytes
TensorShapeProto: 2 dim Dim[], 3 unknown_rank bool
Dim: 1 size int64, 2 name string
ResourceHandleProto: 1 device string, 2 container string, 3 name string, 4 hash_code uint64,
    5 maybe_type_name string, 6 dtypes_and_shapes DtypeAndShape[]
DtypeAndShape: 1 dtype DataType, 2 shape TensorShapeProto
VariantTensorDataProto: 1 type_name string, 2 metadata bytes, 3 tensors TensorProto[]

FunctionDefLibrary: 1 function FunctionDef[], 2 gradient GradientDef[], 3 registered_gradients RegisteredGradient[]
FunctionDef: 1 signature OpDef, 3 node_def NodeDef[], 4 ret {string:string}, 5 attr {string:AttrValue},
    6 control_ret {string:string}, 7 arg_attr {uint32:ArgAttrs}, 8 resource_arg_unique_id {uint32:uint32}
ArgAttrs: 1 attr {string:AttrValue}
GradientDef: 1 function_name string, 2 gradient_func string
RegisteredGradient: 1 gradient_func string, 2 registered_op_type string
OpList: 1 op OpDef[]
OpDef: 1 name string, 2 input_arg ArgDef[], 3 output_arg ArgDef[], 4 attr AttrDef[], 5 summary string,
    6 description string, 8 deprecation OpDeprecation, 16 is_aggregate bool, 17 is_stateful bool,
    18 is_commutative bool, 19 allows_uninitialized_input bool, 20 control_output string[],
    21 is_distributed_communication bool
ArgDef: 1 name string, 2 description string, 3 type DataType, 4 type_attr string, 5 number_attr string,
    6 type_list_attr string, 7 handle_data DtypeAndShape[], 16 is_ref bool, 17 experimental_full_type FullTypeDef
AttrDef: 1 name string, 2 type string, 3 default_value AttrValue, 4 description string, 5 has_minimum bool,
    6 minimum int64, 7 allowed_values AttrValue
OpDeprecation: 1 version int32, 2 explanation string

FullTypeId = TFT_UNSET 0, TFT_VAR 1, TFT_ANY 2, TFT_PRODUCT 3, TFT_NAMED 4, TFT_FOR_EACH 20, TFT_CALLABLE 100,
    TFT_BOOL 200, TFT_UINT8 201, TFT_UINT16 202, TFT_UINT32 203, TFT_UINT64 204, TFT_INT8 205, TFT_INT16 206,
    TFT_INT32 207, TFT_INT64 208, TFT_HALF 209, TFT_FLOAT 210, TFT_DOUBLE 211, TFT_COMPLEX64 212, TFT_COMPLEX128 213,
    TFT_STRING 214, TFT_BFLOAT16 215, TFT_TENSOR 1000, TFT_ARRAY 1001, TFT_OPTIONAL 1002, TFT_LITERAL 1003,
    TFT_ENCODED 1004, TFT_SHAPE_TENSOR 1005, TFT_DATASET 10102, TFT_RAGGED 10103, TFT_ITERATOR 10104,
    TFT_MUTEX_LOCK 10202, TFT_LEGACY_VARIANT 10203
FullTypeDef: 1 type_id FullTypeId, 2 args FullTypeDef[], 3 s string @attr, 4 i int64 @attr

ExperimentalDebugInfo: 1 original_node_names string[], 2 original_func_names string[]
GraphDebugInfo: 1 files string[], 2 traces {string:StackTrace}, 4 frames_by_id {fixed64:FileLineCol},
    5 name_to_trace_id {string:fixed64}, 6 traces_by_id {fixed64:StackTrace}
StackTrace: 1 file_line_cols FileLineCol[], 2 frame_id fixed64[] packed
FileLineCol: 1 file_index int32, 2 line int32, 3 col int32, 4 func string, 5 code string
"""

_SAVED_MODEL = """
SavedModel: 1 saved_model_schema_version int64, 2 meta_graphs MetaGraphDef[]
MetaGraphDef: 1 meta_info_def MetaInfoDef, 2 graph_def GraphDef, 3 saver_def SaverDef,
    4 collection_def {string:CollectionDef}, 5 signature_def {string:SignatureDef}, 6 asset_file_def AssetFileDef[],
    7 object_graph_def SavedObjectGraph
MetaInfoDef: 1 meta_graph_version string, 2 stripped_op_list OpList, 3 any_info Any, 4 tags string[],
    5 tensorflow_version string, 6 tensorflow_git_version string, 7 stripped_default_attrs bool,
    8 function_aliases {string:string}
Any: 1 type_url string, 2 value bytes
AssetFileDef: 1 tensor_info TensorInfo, 2 filename string
CheckpointFormatVersion = LEGACY 0, V1 1, V2 2
SaverDef: 1 filename_tensor_name string, 2 save_tensor_name string, 3 restore_op_name string, 4 max_to_keep int32,
    5 sharded bool, 6 keep_checkpoint_every_n_hours float, 7 version CheckpointFormatVersion

SignatureDef: 1 inputs {string:TensorInfo}, 2 outputs {string:TensorInfo}, 3 method_name string,
    4 defaults {string:TensorProto}
TensorInfo: 1 name string @encoding, 2 dtype DataType, 3 tensor_shape TensorShapeProto,
    4 coo_sparse CooSparse @encoding, 5 composite_tensor CompositeTensor @encoding
CooSparse: 1 values_tensor_name string, 2 indices_tensor_name string, 3 dense_shape_tensor_name string
CompositeTensor: 1 type_spec TypeSpecProto, 2 components TensorInfo[]

CollectionDef: 1 node_list NodeList @kind, 2 bytes_list BytesList @kind, 3 int64_list Int64List @kind,
    4 float_list FloatList @kind, 5 any_list AnyList @kind
NodeList: 1 value string[]
BytesList: 1 value bytes[]
Int64List: 1 value int64[] packed
FloatList: 1 value float[] packed
AnyList: 1 value Any[]
VariableSynchronization = VARIABLE_SYNCHRONIZATION_AUTO 0, VARIABLE_SYNCHRONIZATION_NONE 1,
    VARIABLE_SYNCHRONIZATION_ON_WRITE 2, VARIABLE_SYNCHRONIZATION_ON_READ 3
VariableAggregation = VARIABLE_AGGREGATION_NONE 0, VARIABLE_AGGREGATION_SUM 1, VARIABLE_AGGREGATION_MEAN 2,
    VARIABLE_AGGREGATION_ONLY_FIRST_REPLICA 3
VariableDef: 1 variable_name string, 2 initializer_name string, 3 snapshot_name string,
    4 save_slice_info_def SaveSliceInfoDef, 5 is_resource bool, 6 initial_value_name string, 7 trainable bool,
    8 synchronization VariableSynchronization, 9 aggregation VariableAggregation
SaveSliceInfoDef: 1 full_name string, 2 full_shape int64[] packed, 3 var_offset int64[] packed,
    4 var_shape int64[] packed
"""

_OBJECT_GRAPH = """
SavedObjectGraph: 1 nodes SavedObject[], 2 concrete_functions {string:SavedConcreteFunction}
SavedObject: 1 children ObjectReference[], 3 slot_variables SlotVariableReference[],
    4 user_object SavedUserObject @kind, 5 asset SavedAsset @kind, 6 function SavedFunction @kind,
    7 variable SavedVariable @kind, 8 bare_concrete_function SavedBareConcreteFunction @kind,
    9 constant SavedConstant @kind, 10 resource SavedResource @kind, 11 saveable_objects {string:SaveableObject},
    12 captured_tensor CapturedTensor @kind, 13 registered_name string, 14 serialized_user_proto Any,
    15 dependencies ObjectReference[], 16 registered_saver string
ObjectReference: 1 node_id int32, 2 local_name string
SlotVariableReference: 1 original_variable_node_id int32, 2 slot_name string, 3 slot_variable_node_id int32
SavedUserObject: 1 identifier string, 2 version VersionDef, 3 metadata string
SavedAsset: 1 asset_file_def_index int32
SavedFunction: 1 concrete_functions string[], 2 function_spec FunctionSpec
SavedVariable: 1 dtype DataType, 2 shape TensorShapeProto, 3 trainable bool,
    4 synchronization VariableSynchronization, 5 aggregation VariableAggregation, 6 name string, 7 device string,
    8 experimental_distributed_variable_components SavedVariable[]
SavedBareConcreteFunction: 1 concrete_function_name string, 2 argument_keywords string[],
    3 allowed_positional_arguments int64, 4 function_spec FunctionSpec
SavedConstant: 1 operation string
SavedResource: 1 device string
SaveableObject: 2 save_function int32, 3 restore_function int32
CapturedTensor: 1 name string, 2 concrete_function string
SavedConcreteFunction: 2 bound_inputs int32[] packed, 3 canonicalized_input_signature StructuredValue,
    4 output_signature StructuredValue
JitCompile = DEFAULT 0, ON 1, OFF 2
FunctionSpec: 1 fullargspec StructuredValue, 2 is_method bool, 5 input_signature StructuredValue,
    6 jit_compile JitCompile

StructuredValue: 1 none_value NoneValue @kind, 11 float64_value double @kind, 12 int64_value sint64 @kind,
    13 string_value string @kind, 14 bool_value bool @kind, 31 tensor_shape_value TensorShapeProto @kind,
    32 tensor_dtype_value DataType @kind, 33 tensor_spec_value TensorSpecProto @kind,
    34 type_spec_value TypeSpecProto @kind, 35 bounded_tensor_spec_value BoundedTensorSpecProto @kind,
    51 list_value StructuredList @kind, 52 tuple_value StructuredList @kind, 53 dict_value DictValue @kind,
    54 named_tuple_value NamedTupleValue @kind, 55 tensor_value TensorProto @kind, 56 numpy_value TensorProto @kind
NoneValue:
StructuredList: 1 values StructuredValue[]
DictValue: 1 fields {string:StructuredValue}
NamedTupleValue: 1 name string, 2 values PairValue[]
PairValue: 1 key string, 2 value StructuredValue
TensorSpecProto: 1 name string, 2 shape TensorShapeProto, 3 dtype DataType
BoundedTensorSpecProto: 1 name string, 2 shape TensorShapeProto, 3 dtype DataType, 4 minimum TensorProto,
    5 maximum TensorProto
TypeSpecClass = UNKNOWN 0, SPARSE_TENSOR_SPEC 1, INDEXED_SLICES_SPEC 2, RAGGED_TENSOR_SPEC 3, TENSOR_ARRAY_SPEC 4,
    DATA_DATASET_SPEC 5, DATA_ITERATOR_SPEC 6, OPTIONAL_SPEC 7, PER_REPLICA_SPEC 8, VARIABLE_SPEC 9,
    ROW_PARTITION_SPEC 10, REGISTERED_TYPE_SPEC 12, EXTENSION_TYPE_SPEC 13
TypeSpecProto: 1 type_spec_class TypeSpecClass, 2 type_state StructuredValue, 3 type_spec_class_name string,
    4 num_flat_components int32
"""

_CHECKPOINT = """
Endianness = LITTLE 0, BIG 1
BundleHeaderProto: 1 num_shards int32, 2 endianness Endianness, 3 version VersionDef
BundleEntryProto: 1 dtype DataType, 2 shape TensorShapeProto, 3 shard_id int32, 4 offset int64, 5 size int64,
    6 crc32c fixed32, 7 slices TensorSliceProto[]
TensorSliceProto: 1 extent Extent[]
Extent: 1 start int64, 2 length int64 @has_length_hack

TrackableObjectGraph: 1 nodes TrackableObject[]
TrackableObject: 1 children ObjectReference[], 2 attributes SerializedTensor[],
    3 slot_variables SlotVariableReference[], 4 registered_saver RegisteredSaver, 5 has_checkpoint_values BoolValue
SerializedTensor: 1 name string, 2 full_name string, 3 checkpoint_key string
RegisteredSaver: 1 name string, 2 object_name string
BoolValue: 1 value bool
"""

SCHEMA = Schema("nnferry.tensorflow", _DATA_TYPE_ENUM + _GRAPH + _SAVED_MODEL + _OBJECT_GRAPH + _CHECKPOINT)
