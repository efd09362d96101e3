"""The tables of a TFLite file, as of LiteRT 2.4. Of the StableHLO options, only the composite's are declared."""

from nnferry.formats.tflite.schema_enums import ENUMS, UNIONS
from nnferry.wire.flat_schema import Schema

# Circle's tables begin with these fields too, and go on differently.
COMMON_MODEL = """u32 version; OperatorCode[] operator_codes; SubGraph[] subgraphs; str description; Buffer[] buffers;
    i32[] metadata_buffer; Metadata[] metadata; SignatureDef[] signature_defs"""
COMMON_SUBGRAPH = "Tensor[] tensors; i32[] inputs outputs; Operator[] operators; str name"
COMMON_TENSOR = """i32[] shape; TensorType type; u32 buffer; str name; QuantizationParameters quantization;
    bool is_variable; SparsityParameters sparsity; i32[] shape_signature; bool has_rank;
    VariantSubType[] variant_tensors"""
COMMON_FULLY_CONNECTED = """ActivationFunctionType fused_activation_function;
    FullyConnectedOptionsWeightsFormat weights_format; bool keep_num_dims asymmetric_quantize_inputs;
    TensorType quantized_bias_type"""

_GRAPH = {
    "Model": f"{COMMON_MODEL}; ExternalBufferGroup[] external_buffer_groups; ExternalBuffer[] external_buffers",
    "SubGraph": f"{COMMON_SUBGRAPH}; i32 debug_metadata_index=-1",
    "Tensor": f"{COMMON_TENSOR}; u32 external_buffer",
    "VariantSubType": "i32[] shape; TensorType type; bool has_rank",
    "OperatorCode": "i8 deprecated_builtin_code; str custom_code; i32 version=1; BuiltinOperator builtin_code",
    "Operator": """u32 opcode_index; i32[] inputs outputs; BuiltinOptions builtin_options; u8[] custom_options;
        CustomOptionsFormat custom_options_format; bool[] mutating_variable_inputs; i32[] intermediates;
        u64 large_custom_options_offset large_custom_options_size; BuiltinOptions2 builtin_options_2;
        i32 debug_metadata_index=-1""",
    "Buffer": "u8[]@16 data; u64 offset size",
    "ExternalBufferGroup": "str name",
    "ExternalBuffer": "u32 id group; u64 offset length; str packing",
    "Metadata": "str name; u32 buffer",
    "SignatureDef": "TensorMap[] inputs outputs; str signature_key; -; u32 subgraph_index",
    "TensorMap": "str name; u32 tensor_index",
}

_ENCODINGS = {
    "QuantizationParameters": """f32[] min max scale; i64[] zero_point; QuantizationDetails details;
        i32 quantized_dimension""",
    "CustomQuantization": "u8[]@16 custom",
    "BlockwiseQuantization": "i32 scales zero_points block_size; i32[] block_shape",
    "MultiAxisQuantization": "i32 scales zero_points block_size; i32[] quantized_dimensions",
    "SparsityParameters": "i32[] traversal_order block_map; DimensionMetadata[] dim_metadata",
    "DimensionMetadata": "DimensionType format; i32 dense_size; SparseIndexVector array_segments array_indices",
    "Int32Vector": "i32[] values",
    "Uint16Vector": "u16[] values",
    "Uint8Vector": "u8[] values",
}

_ACTIVATION = "ActivationFunctionType fused_activation_function"
_WINDOW = "Padding padding; i32 stride_w stride_h"
_DILATION = "i32 dilation_w_factor=1 dilation_h_factor=1"
_ASYMMETRIC = "bool asymmetric_quantize_inputs"
_LSTM = f"{_ACTIVATION}; f32 cell_clip proj_clip"

_OPTIONS = {
    "Conv2DOptions": f"{_WINDOW}; {_ACTIVATION}; {_DILATION}; TensorType quantized_bias_type",
    "DepthwiseConv2DOptions": f"{_WINDOW}; i32 depth_multiplier; {_ACTIVATION}; {_DILATION}",
    "TransposeConvOptions": f"{_WINDOW}; {_ACTIVATION}; TensorType quantized_bias_type",
    "Conv3DOptions": f"""Padding padding; i32 stride_d stride_w stride_h; {_ACTIVATION}; i32 dilation_d_factor=1;
        {_DILATION}""",
    "Pool2DOptions": f"{_WINDOW}; i32 filter_width filter_height; {_ACTIVATION}",
    "FullyConnectedOptions": f"{COMMON_FULLY_CONNECTED}; u8[] quant_spec",
    "BatchMatMulOptions": f"bool adj_x adj_y; {_ASYMMETRIC}",
    "L2NormOptions": _ACTIVATION,
    "LocalResponseNormalizationOptions": "i32 radius; f32 bias alpha beta",
    "ResizeBilinearOptions": "-; -; bool align_corners half_pixel_centers",
    "ResizeNearestNeighborOptions": "bool align_corners half_pixel_centers",
    # Recurrent layers
    "RNNOptions": f"{_ACTIVATION}; {_ASYMMETRIC}",
    "SequenceRNNOptions": f"bool time_major; {_ACTIVATION}; {_ASYMMETRIC}",
    "BidirectionalSequenceRNNOptions": f"bool time_major; {_ACTIVATION}; bool merge_outputs; {_ASYMMETRIC}",
    "LSTMOptions": f"{_LSTM}; LSTMKernelType kernel_type; {_ASYMMETRIC}",
    "UnidirectionalSequenceLSTMOptions": f"{_LSTM}; bool time_major; {_ASYMMETRIC}; bool diagonal_recurrent_tensors",
    "BidirectionalSequenceLSTMOptions": f"{_LSTM}; bool merge_outputs time_major=true; {_ASYMMETRIC}",
    "SVDFOptions": f"i32 rank; {_ACTIVATION}; {_ASYMMETRIC}",
    # Arithmetic
    "AddOptions": f"{_ACTIVATION}; bool pot_scale_int16=true",
    "SubOptions": f"{_ACTIVATION}; bool pot_scale_int16=true",
    "MulOptions": _ACTIVATION,
    "DivOptions": _ACTIVATION,
    "SoftmaxOptions": "f32 beta",
    "LeakyReluOptions": "f32 alpha",
    "GeluOptions": "bool approximate",
    "CastOptions": "TensorType in_data_type out_data_type",
    "FakeQuantOptions": "f32 min max; i32 num_bits; bool narrow_range",
    "ReducerOptions": "bool keep_dims",
    "ReduceWindowOptions": "ReduceWindowFunction reduce_function",
    "ArgMaxOptions": "TensorType output_type",
    "ArgMinOptions": "TensorType output_type",
    "CumsumOptions": "bool exclusive reverse",
    "BucketizeOptions": "f32[] boundaries",
    "RandomOptions": "i64 seed seed2",
    # Data movement
    "ShapeOptions": "TensorType out_type",
    "ReshapeOptions": "i32[] new_shape",
    "SqueezeOptions": "i32[] squeeze_dims",
    "ConcatenationOptions": f"i32 axis; {_ACTIVATION}",
    "SplitOptions": "i32 num_splits",
    "SplitVOptions": "i32 num_splits",
    "PackOptions": "i32 values_count axis",
    "UnpackOptions": "i32 num axis",
    "StridedSliceOptions": "i32 begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask; bool offset",
    "GatherOptions": "i32 axis batch_dims",
    "MirrorPadOptions": "MirrorPadMode mode",
    "SpaceToDepthOptions": "i32 block_size",
    "DepthToSpaceOptions": "i32 block_size",
    "ReverseSequenceOptions": "i32 seq_dim batch_dim",
    "OneHotOptions": "i32 axis",
    "SparseToDenseOptions": "bool validate_indices",
    "UniqueOptions": "TensorType idx_out_type=INT32",
    # Text and embeddings
    "ConcatEmbeddingsOptions": "i32 num_channels; i32[] num_columns_per_channel embedding_dim_per_channel",
    "EmbeddingLookupSparseOptions": "CombinerType combiner",
    "LSHProjectionOptions": "LSHProjectionType type",
    "SkipGramOptions": "i32 ngram_size max_skip_size; bool include_all_ngrams",
    # Control flow and state
    "IfOptions": "i32 then_subgraph_index else_subgraph_index",
    "WhileOptions": "i32 cond_subgraph_index body_subgraph_index",
    "CallOptions": "u32 subgraph",
    "CallOnceOptions": "i32 init_subgraph_index",
    "StableHLOCompositeOptions": """str name; i32 decomposition_subgraph_index; u8[] composite_attributes;
        CustomOptionsFormat composite_attributes_format; i32 version""",
    "HashtableOptions": "i32 table_id; TensorType key_dtype value_dtype",
    "VarHandleOptions": "str container shared_name",
}

# The options tables not listed above have no fields.
_EMPTY_OPTIONS = dict.fromkeys([*UNIONS["BuiltinOptions"].split(), "DilateOptions"], "")

SCHEMA = Schema(
    root="Model",
    identifier=b"TFL3",
    enums=ENUMS,
    unions=UNIONS,
    tables=_GRAPH | _ENCODINGS | _EMPTY_OPTIONS | _OPTIONS,
)
