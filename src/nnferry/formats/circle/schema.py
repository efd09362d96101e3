"""The tables of a Circle 0.10 file, as differences from TFLite's. Circle numbers most additions downwards."""

from nnferry.formats.tflite import schema as tflite
from nnferry.formats.tflite.schema_enums import BUILTIN_OPERATORS, COMMON_TENSOR_TYPES
from nnferry.wire.flat_schema import Schema

_TFLITE_ONLY = {"ExternalBuffer", "ExternalBufferGroup", "MultiAxisQuantization"}

_ENUMS = {
    "BuiltinOperator": f"""i32 ATTENTION=-9 RUN_MODEL ROPE RMS_NORM GRU BCQ_GATHER BCQ_FULLY_CONNECTED INSTANCE_NORM
        {BUILTIN_OPERATORS}""",
    "TensorType": f"i8 MXINT8=-7 MXFP4 GGML_Q8_1 GGML_Q8_0 GGML_Q4_1 GGML_Q4_0 UINT4 {COMMON_TENSOR_TYPES}",
    "FullyConnectedOptionsWeightsFormat": "i8 DEFAULT SHUFFLED4x16INT8 SHUFFLED16x1FLOAT32=127",
    "CompressionType": "i8 NONE HUFFMAN",
    "DataFormat": "i8 CHANNELS_LAST CHANNELS_FIRST",
    "RoPEMode": "i32 GPT_NEOX GPT_J",
}

_UNIONS = {
    "QuantizationDetails": "CustomQuantization MXQuantization BlockwiseQuantization",
    "BuiltinOptions": f"""{tflite.SCHEMA.unions["BuiltinOptions"]} AttentionOptions=247 RunModelOptions RoPEOptions
        RmsNormOptions GRUOptions BCQGatherOptions BCQFullyConnectedOptions InstanceNormOptions""",
}

_TABLES = {
    "Model": tflite.COMMON_MODEL,
    # The format has retired the data format, but it changes what an older file means, so it stays readable.
    "SubGraph": f"{tflite.COMMON_SUBGRAPH}; DataFormat deprecated_data_format; i32 debug_metadata_index=-1",
    "Tensor": f"{tflite.COMMON_TENSOR}; CompressionType compression_type",
    "BlockwiseQuantization": "i32 scales zero_points block_size",
    "MXQuantization": "i32 axis",
    "FullyConnectedOptions": tflite.COMMON_FULLY_CONNECTED,
    "BatchMatMulOptions": "bool adjoint_lhs adjoint_rhs asymmetric_quantize_inputs",
    "AttentionOptions": "",
    "RunModelOptions": "str location signature",
    "RoPEOptions": "RoPEMode mode",
    "RmsNormOptions": "f32 epsilon",
    "GRUOptions": "ActivationFunctionType fused_activation_function; bool return_sequences time_major",
    "BCQGatherOptions": "i32 input_hidden_size axis",
    "BCQFullyConnectedOptions": "i32 weights_hidden_size; ActivationFunctionType fused_activation_function",
    "InstanceNormOptions": "f32 epsilon; ActivationFunctionType fused_activation_function",
}

SCHEMA = Schema(
    root="Model",
    identifier=b"CIR0",
    enums={**tflite.SCHEMA.enums, **_ENUMS},
    unions={**tflite.SCHEMA.unions, **_UNIONS},
    tables={name: fields for name, fields in tflite.SCHEMA.tables.items() if name not in _TFLITE_ONLY} | _TABLES,
)
