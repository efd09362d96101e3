"""ONNX's messages, in the notation of `nnferry.wire.proto_schema`. Nested types go by flat names."""

from nnferry.wire.proto_schema import Schema

_TABLE = """
ModelProto: 1 ir_version int64, 2 producer_name string, 3 producer_version string, 4 domain string,
    5 model_version int64, 6 doc_string string, 7 graph GraphProto, 8 opset_import OperatorSetIdProto[],
    14 metadata_props StringStringEntryProto[], 20 training_info TrainingInfoProto[], 25 functions FunctionProto[],
    26 configuration DeviceConfigurationProto[]
OperatorSetIdProto: 1 domain string, 2 version int64
StringStringEntryProto: 1 key string, 2 value string

GraphProto: 1 node NodeProto[], 2 name string, 5 initializer TensorProto[], 10 doc_string string,
    11 input ValueInfoProto[], 12 output ValueInfoProto[], 13 value_info ValueInfoProto[],
    14 quantization_annotation TensorAnnotation[], 15 sparse_initializer SparseTensorProto[],
    16 metadata_props StringStringEntryProto[]
TensorAnnotation: 1 tensor_name string, 2 quant_parameter_tensor_names StringStringEntryProto[]
FunctionProto: 1 name string, 4 input string[], 5 output string[], 6 attribute string[], 7 node NodeProto[],
    8 doc_string string, 9 opset_import OperatorSetIdProto[], 10 domain string, 11 attribute_proto AttributeProto[],
    12 value_info ValueInfoProto[], 13 overload string, 14 metadata_props StringStringEntryProto[]
NodeProto: 1 input string[], 2 output string[], 3 name string, 4 op_type string, 5 attribute AttributeProto[],
    6 doc_string string, 7 domain string, 8 overload string, 9 metadata_props StringStringEntryProto[],
    10 device_configurations NodeDeviceConfigurationProto[]

AttributeType = UNDEFINED 0, FLOAT 1, INT 2, STRING 3, TENSOR 4, GRAPH 5, FLOATS 6, INTS 7, STRINGS 8, TENSORS 9,
    GRAPHS 10, SPARSE_TENSOR 11, SPARSE_TENSORS 12, TYPE_PROTO 13, TYPE_PROTOS 14
AttributeProto: 1 name string, 2 f float, 3 i int64, 4 s bytes, 5 t TensorProto, 6 g GraphProto, 7 floats float[],
    8 ints int64[], 9 strings bytes[], 10 tensors TensorProto[], 11 graphs GraphProto[], 13 doc_string string,
    14 tp TypeProto, 15 type_protos TypeProto[], 20 type AttributeType, 21 ref_attr_name string,
    22 sparse_tensor SparseTensorProto, 23 sparse_tensors SparseTensorProto[]

# The values of data_type, elem_type and key_type, which are declared as plain integers.
DataType = UNDEFINED 0, FLOAT 1, UINT8 2, INT8 3, UINT16 4, INT16 5, INT32 6, INT64 7, STRING 8, BOOL 9, FLOAT16 10,
    DOUBLE 11, UINT32 12, UINT64 13, COMPLEX64 14, COMPLEX128 15, BFLOAT16 16, FLOAT8E4M3FN 17, FLOAT8E4M3FNUZ 18,
    FLOAT8E5M2 19, FLOAT8E5M2FNUZ 20, UINT4 21, INT4 22, FLOAT4E2M1 23, FLOAT8E8M0 24, UINT2 25, INT2 26,
    FLOAT6E2M3 27, FLOAT6E3M2 28
DataLocation = DEFAULT 0, EXTERNAL 1
TensorProto: 1 dims int64[], 2 data_type int32, 3 segment Segment, 4 float_data float[] packed bulk,
    5 int32_data int32[] packed, 6 string_data bytes[], 7 int64_data int64[] packed, 8 name string,
    9 raw_data bytes bulk, 10 double_data double[] packed bulk, 11 uint64_data uint64[] packed, 12 doc_string string,
    13 external_data StringStringEntryProto[], 14 data_location DataLocation,
    16 metadata_props StringStringEntryProto[]
Segment: 1 begin int64, 2 end int64
SparseTensorProto: 1 values TensorProto, 2 indices TensorProto, 3 dims int64[]

ValueInfoProto: 1 name string, 2 type TypeProto, 3 doc_string string, 4 metadata_props StringStringEntryProto[]
TypeProto: 1 tensor_type TensorType @value, 4 sequence_type SequenceType @value, 5 map_type MapType @value,
    7 opaque_type OpaqueType @value, 8 sparse_tensor_type TensorType @value, 9 optional_type OptionalType @value,
    6 denotation string
TensorType: 1 elem_type int32, 2 shape TensorShapeProto
SequenceType: 1 elem_type TypeProto
OptionalType: 1 elem_type TypeProto
MapType: 1 key_type int32, 2 value_type TypeProto
OpaqueType: 1 domain string, 2 name string
TensorShapeProto: 1 dim Dimension[]
Dimension: 1 dim_value int64 @value, 2 dim_param string @value, 3 denotation string

# Training and placement on devices do not change what a model computes. They are declared so as not to be unknown.
TrainingInfoProto: 1 initialization GraphProto, 2 algorithm GraphProto,
    3 initialization_binding StringStringEntryProto[], 4 update_binding StringStringEntryProto[]
DeviceConfigurationProto: 1 name string, 2 num_devices int32, 3 device string[]
NodeDeviceConfigurationProto: 1 configuration_id string, 2 sharding_spec ShardingSpecProto[], 3 pipeline_stage int32
ShardingSpecProto: 1 tensor_name string, 2 device int64[], 3 index_to_device_group_map IntIntListEntryProto[],
    4 sharded_dim ShardedDimProto[]
IntIntListEntryProto: 1 key int64, 2 value int64[]
ShardedDimProto: 1 axis int64, 2 simple_sharding SimpleShardedDimProto[]
SimpleShardedDimProto: 1 dim_value int64 @dim, 2 dim_param string @dim, 3 num_shards int64
"""

SCHEMA = Schema("nnferry.onnx", _TABLE)
