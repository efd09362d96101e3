"""The numbered names of an MNN file. Order gives the numbers."""

ENUMS = {
    "OpType": """i32
        AbsVal QuantizedAdd ArgMax AsString InstanceNorm BatchToSpaceND Copy BinaryOp Bnll Cast Concat Const
        Convolution ConvolutionDepthwise Crop CropAndResize ImageProcess Deconvolution DeconvolutionDepthwise
        Dequantize DetectionOutput Dropout Eltwise ELU Unique Exp ExpandDims Fill Flatten Im2Col Gather GatherV2 Im2Seq
        InnerProduct Input Interp Log LRN LSTM MatMul MoE NonMaxSuppression NonMaxSuppressionV2 Normalize Pack Padding
        Permute Pooling Power PReLU PriorBox Proposal QuantizedAvgPool QuantizedBiasAdd QuantizedConcat
        QuantizedDepthwiseConv2D QuantizedLogistic RasterAndInterpolate QuantizedMaxPool Texture RasterDiff
        QuantizedReshape QuantizedSoftmax QuantizeMaxMin QuantizeV2 Range Rank ReduceJoin Reduction ReLU ReLU6
        RequantizationRange Requantize Reshape Resize RNN ROIPooling Scale Selu Seq2Out Shape Sigmoid Size Slice
        SliceTf Softmax SpaceToBatchND SpatialProduct Col2Im Segment Squeeze StridedSlice CastLike StringSplit
        StringToNumber TanH TfQuantizedConv2D Threshold Tile TopKV2 Transpose UnaryOp Unpack Where Moments
        RNNSequenceGRU BatchMatMul Unsqueeze CosineSimilarity DepthToSpace SpaceToDepth ReverseSequence Pooling3D
        Convolution3D MatrixBandPart GatherND DetectionPostProcess UnravelIndex ScatterNd OneHot BroadcastTo Dilation2D
        Interp3D
        Raster=128 ConvertTensor ArgMin LinSpace RandomUniform TensorArray TensorArraySize TensorArrayRead
        TensorArrayWrite TensorArrayGather TensorArrayScatter TensorArraySplit TensorArrayConcat LSTMBlockCell Reverse
        ROIAlign RandomNormal TensorArrayInsert TensorArrayErase EyeLike CumSum Det CumProd ScatterElements
        GatherElements Svd Histogram DynamicQuant Stft
        Plugin=256 Select ZerosLike Broastcast SetDiff1D ReluGrad Identity PoolGrad SoftmaxGrad Conv2DBackPropFilter
        TrainableParam BatchNorm ConvTranspose3D ZeroGrad
        Attention=299 FmhaV2 Fmhca SeqLen2Spatial SplitGeLU GroupNorm LinearAttention RoPE FusedLinear GatedRMSNorm
        Extra=512 ConvInt8 Int8ToFloat DepthwiseConvInt8 FloatToInt8=517 EltwiseInt8
        While=600 If LayerNorm=603 GridSample""",
    "DataType": """i32 DT_INVALID DT_FLOAT DT_DOUBLE DT_INT32 DT_UINT8 DT_INT16 DT_INT8 DT_STRING DT_COMPLEX64 DT_INT64
        DT_BOOL DT_QINT8 DT_QUINT8 DT_QINT32 DT_BFLOAT16 DT_QINT16 DT_QUINT16 DT_UINT16 DT_COMPLEX128 DT_HALF
        DT_RESOURCE DT_VARIANT""",
    "MNN_DATA_FORMAT": "i8 NCHW NHWC NC4HW4 NHWC4 UNKNOWN",
    "NetSource": "i8 CAFFE TENSORFLOW TFLITE ONNX TORCH",
    "ForwardType": "i8 CPU METAL CUDA OPENCL AUTO NNAPI OPENGLES VULKAN",
    "Usage": "i8 INFERENCE TRAIN INFERENCE_STATIC",
    "UnaryOpOperation": """i32 ABS NEG FLOOR CEIL SQUARE SQRT RSQRT EXP LOG SIN COS TAN ASIN ACOS ATAN RECIPROCAL LOG1P
        BNLL ACOSH SINH ASINH ATANH SIGN ROUND COSH ERF ERFC ERFINV EXPM1 SIGMOID TANH HARDSWISH GELU GELU_STANDARD
        SILU""",
    "BinaryOpOperation": """i32 ADD SUB MUL DIV MAX_TEMP MIN_TEMP POW REALDIV MINIMUM MAXIMUM GREATER GREATER_EQUAL
        LESS FLOORDIV SquaredDifference EQUAL LESS_EQUAL FLOORMOD MOD=19 ATAN2 LOGICALOR NOTEQUAL BITWISE_AND
        BITWISE_OR BITWISE_XOR LOGICALXOR LEFTSHIFT RIGHTSHIFT MUL_SILU""",
    "EltwiseType": "i8 PROD SUM MAXIMUM SUB",
    "ReductionType": "i8 SUM ASUM SUMSQ MEAN MAXIMUM MINIMUM PROD ANY ALL",
    "PadMode": "i8 CAFFE VALID SAME",
    "PadValueMode": "i8 CONSTANT REFLECT SYMMETRIC EDGE",
    "PoolType": "i8 MAXPOOL AVEPOOL",
    "PoolPadType": "i8 CAFFE VALID SAME",
    "AvgPoolCountType": "i8 DEFAULT INCLUDE_PADDING EXCLUDE_PADDING",
    "DepthToSpaceMode": "i8 DCR CRD",
    "CoordinateTransformationMode": """i8 NotSet AlignCorners HalfPixels PytorchHalfPixels Asymmetric
        TensorflowHalfPixels TensorflowCropAndResize""",
    "CropAndResizeMethod": "i8 BILINEAR NEAREST",
    "SampleMode": "i8 BILINEAR NEAREST",
    "BorderMode": "i8 ZEROS CLAMP REFLECTION CUBE",
    "FilterType": "i8 NEAREST BILINEAR BICUBIC",
    "WrapType": "i8 CLAMP_TO_EDGE ZERO REPEAT",
    "ImageFormatType": "i32 RGBA RGB BGR GRAY BGRA YCrCb YUV HSV XYZ BGR555 BGR565 YUV_NV21 YUV_NV12 YUV_I420 HSV_FULL",
    "SparseAlgo": "i8 RANDOM SIMD_OC",
    "ScaleStorageType": "i8 FP32 FP16",
    "QuantizeAlgo": "i8 DEFAULT OVERFLOW_AWARE WINOGRAD_AWARE",
    "QuantizeMode": "i8 MIN_COMBINED MIN_FIRST SCALED",
    "QuantizeRoundMode": "i8 HALF_AWAY_FROM_ZERO HALF_TO_EVEN",
    "ModeFormat": "i8 TENSORFLOW TFLITE",
    "FusedActivation": """i8 kTfLiteActNone kTfLiteActRelu kTfLiteActRelu1 kTfLiteActRelu6 kTfLiteActTanh
        kTfLiteActSignBit kTfLiteActSigmoid""",
}

OP_PARAMETERS = """
    QuantizedAdd ArgMax AsString Axis BatchNorm BinaryOp Blob CastParam Convolution2D Crop CropAndResize Dequantize
    DetectionOutput Eltwise ExpandDims Fill Flatten Gather GatherV2 InnerProduct Input Interp LRN LSTM MatMul
    NonMaxSuppressionV2 Normalize PackParam Permute Plugin Pool PRelu PriorBox Proposal QuantizedAvgPool
    QuantizedBiasAdd QuantizedConcat QuantizedLogistic QuantizedMatMul QuantizedMaxPool QuantizedRelu QuantizedRelu6
    QuantizedReshape QuantizedSoftmax QuantizeMaxMin QuantizeV2 Range Rank ReduceJoin ReductionParam Relu Relu6
    RequantizationRange Requantize Reshape Resize RoiParameters Scale Selu Size Slice SliceTf SpaceBatch SqueezeParam
    StridedSliceParam TensorConvertInfo TfQuantizedConv2D TopKV2 Transpose UnaryOp MomentsParam RNNParam
    BatchMatMulParam QuantizedFloatParam DepthSpaceParam EltwiseInt8 ReverseSequenceParam Extra Pool3D Convolution3D
    ELU DetectionPostProcessParam OneHotParam PadParam WhileParam IfParam RandomUniform LayerNorm TensorArray
    LSTMBlockCell GridSample LoopParam ImageProcessParam CumSum GroupNorm FmhaV2Param FmhcaParam AttentionParam
    StftParam LinearAttentionParam ShapeParam RoPEParam FusedLinearParam
"""
