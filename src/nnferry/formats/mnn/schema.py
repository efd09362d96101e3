"""The tables of an MNN file. Names are the format's own, misspellings included, because its JSON form uses them.

A few are newer than the 3.6.1 runtime, which refuses a file that holds a FusedLinearParam.
"""

from nnferry.formats.mnn.schema_enums import ENUMS, OP_PARAMETERS
from nnferry.wire.flat_schema import Schema

_GRAPH = {
    "Net": """str bizCode; TensorDescribe[] extraTensorDescribe; ExtraInfo extraInfo; Op[] oplists; str[] outputName;
        ForwardType preferForwardType; NetSource sourceType; str[] tensorName; i32 tensorNumber; Usage usage;
        SubGraphProto[] subgraphs; str mnn_uuid""",
    "ExtraInfo": "i8[] buffer; str name version",
    "SubGraphProto": "str name; i32[] inputs outputs; str[] tensors; Op[] nodes; TensorDescribe[] extraTensorDescribe",
    "Op": """i32[] inputIndexes; OpParameter main; str name; i32[] outputIndexes; OpType type;
        MNN_DATA_FORMAT defaultDimentionFormat=NHWC; str externalPath""",
    "Input": "i32[] dims; DataType dtype=DT_FLOAT; MNN_DATA_FORMAT dformat=NC4HW4",
    "Blob": """i32[] dims; MNN_DATA_FORMAT dataFormat; DataType dataType=DT_FLOAT; u8[] uint8s; i8[] int8s;
        i32[] int32s; i64[] int64s; f32[] float32s; str[] strings; i64[] external""",
    "TensorDescribe": "Blob blob; i32 index; str name; Region[] regions; TensorQuantInfo quantInfo",
    "TensorQuantInfo": "f32 scale zero min=-128 max=127; DataType type",
    "Region": "View src dst; i32[] size; i32 origin",
    "View": "i32 offset; i32[] stride",
    "Attribute": """str s; i32 i; bool b; str! key; DataType type; f32 f; Blob tensor; ListValue list;
        NamedAttrList func""",
    "ListValue": "str[] s; i32[] i; f32[] f; bool[] b; DataType[] type",
    "NamedAttrList": "str name; Attribute[] attr",
    "Extra": "str type engine; i8[] info; Attribute[] attr; bool vector",
    "Plugin": "str type; Attribute[] attr",
}

_CONTROL_FLOW = {
    "IfParam": "str then_graph else_graph; StringVec[] aliases_inputs aliases_outputs",
    "WhileParam": """str cond_graph body_graph; StringVec[] aliases_inputs; str[] aliases_outputs;
        StringVec[] aliases_updates""",
    "StringVec": "str[] data",
    "LoopParam": """i32 tensorNumber; i32[] outputIndexes inputIndexes; TensorDescribe[] extraTensorInfos;
        bool parallel=true; i32 loopNumber; RegionCommand[] commands initCommand""",
    "RegionCommand": "Op op; i32[] steps size indexes; View[] view; i32 fuse=-1; i32[] iterIndexes",
    "TensorArray": """bool dynamic_size identical_element_shapes; i32[] element_shape; DataType T=DT_FLOAT; i32 axis;
        bool keepdims=true new_axis""",
}

_LAYERS = {
    "Convolution2D": """Convolution2DCommon common; f32[] weight bias; IDSTQuan quanParameter;
        QuantizedFloatParam symmetricQuan; SparseCommon sparseParameter; i64[] external""",
    "Convolution2DCommon": """i32 padX padY kernelX=1 kernelY=1 strideX=1 strideY=1 dilateX=1 dilateY=1;
        PadMode padMode; i32 group=1 outputCount inputCount; bool relu relu6; i32[] pads outPads;
        bool hasOutputShape""",
    "Convolution3D": "Convolution3DCommon common; f32[] weight bias; i64[] external",
    "Convolution3DCommon": """i32[] dilates strides kernels pads; PadMode padMode; i32 inputCount outputCount;
        bool relu relu6; i32 group=1; i32[] outPads; bool hasOutputShape""",
    "IDSTQuan": """i8[] buffer; f32[] alpha; i32 type; bool useInt32; f32 quantScale scaleIn scaleOut;
        i32 aMaxOrBits aMin readType; bool has_scaleInt shapeInt32; u32 weightSize; u32[] index; u16[] alphaFp16;
        ScaleStorageType scaleStorage""",
    "SparseCommon": "SparseAlgo method; Attribute[] args",
    "InnerProduct": """i32 outputCount biasTerm weightSize; f32[] weight bias; i32 axis; bool transpose;
        IDSTQuan quanParameter""",
    "MatMul": "DataType T; bool transposeA transposeB; f32[] weight bias",
    "BatchMatMulParam": "bool adjX adjY",
    "Pool": """i32 padX padY; bool isGlobal; i32 kernelX kernelY strideX strideY; PoolType type; PoolPadType padType;
        DataType dataType=DT_FLOAT; bool ceilModel=true; i32[] pads; AvgPoolCountType countType""",
    "Pool3D": "i32[] strides kernels pads; PoolType type; PoolPadType padType; bool isGlobal",
    "BatchNorm": "i32 channels; f32[] slopeData meanData varData biasData Adata Bdata; f32 epsilon=0.001",
    "Scale": "i32 channels; f32[] scaleData biasData; i64[] external",
    "LayerNorm": "i32[] axis; f32 epsilon; f32[] gamma beta; i32 group=1; i64[] external; bool useRMSNorm",
    "GroupNorm": "i32 axis; f32 epsilon; f32[] gamma beta; i32 group=1 bSwish; i64[] external",
    "Normalize": "i32 acrossSpatial channelShared; f32 eps; f32[] scale",
    "LRN": "i32 regionType localSize; f32 alpha beta bias=1",
    "LSTM": """i32 outputCount weightSize; f32 clippingThreshold; Blob weightI weightH bias weightIQ weightIA;
        f32 quantScale""",
    "LSTMBlockCell": "f32 cell_clip=3 forget_bias=1; bool use_peephole",
    "RNNParam": """i32 numUnits; bool isBidirectionalRNN linearBeforeReset keepAllOutputs;
        Blob fwGateWeight fwGateBias fwCandidateWeight fwCandidateBias fwRecurrentBias
        bwGateWeight bwGateBias bwCandidateWeight bwCandidateBias bwRecurrentBias""",
    "AttentionParam": """bool kv_cache=true; str kv_shared_layer; i32 layer_index=-1 kv_shared_layer_index=-1;
        TensorQuantInfo[] mhq_quant; bool output_c4; f32 attnScale""",
    "LinearAttentionParam": """str attn_type; i32 num_k_heads num_v_heads head_k_dim head_v_dim;
        bool use_qk_l2norm gate_fold; f32[] gate_coef gate_bias""",
    "RoPEParam": "i32 rope_cut_head_dim num_head kv_num_head head_dim; LayerNorm q_norm k_norm",
    "FusedLinearParam": "Convolution2D[] convs; bool act_silu_mul has_ln; LayerNorm ln; bool ln_fold",
    "FmhaV2Param": "i32 heads",
    "FmhcaParam": "i32 heads",
}

_ARITHMETIC = {
    "UnaryOp": "UnaryOpOperation opType; DataType T; i8[] tableInt8",
    "BinaryOp": "BinaryOpOperation opType; DataType T=DT_FLOAT; i32 activationType",
    "Eltwise": "EltwiseType type; f32[] coeff",
    "Relu": "f32 slope",
    "Relu6": "f32 minValue maxValue=6",
    "PRelu": "i32 slopeCount; f32[] slope",
    "ELU": "f32 alpha",
    "Selu": "f32 scale alpha",
    "CastParam": "DataType srcT dstT",
    "ReductionParam": "ReductionType operation; i32[] dim; f32 coeff; bool keepDims; DataType dType=DT_FLOAT",
    "MomentsParam": "i32[] dim; bool keepDims=true; DataType dType=DT_FLOAT",
    "ArgMax": "i32 outMaxVal topK axis softmaxThreshold",
    "TopKV2": "DataType T=DT_FLOAT; bool sorted largest=true",
    "CumSum": "bool exclusive reverse",
    "StftParam": "i32 n_fft hop_length; bool abs=true",
    "RandomUniform": "i32 seed seed2; DataType type=DT_FLOAT; f32 low high=1",
    "AsString": "DataType T; i32 precision; bool scientific shortest; i32 width; str fillString",
    "ReduceJoin": "bool keepDims; str separator",
}

_MOVEMENT = {
    "Axis": "i32 axis",
    "TensorConvertInfo": "MNN_DATA_FORMAT source dest",
    "Reshape": "i32[] dims; MNN_DATA_FORMAT dimType",
    "Flatten": "i32 axis endAxis",
    "SqueezeParam": "i32[] squeezeDims",
    "ExpandDims": "DataType T Tdim; i32 axis",
    "Permute": "i32[] dims",
    "Transpose": "DataType Tperm",
    "PackParam": "DataType dataType; i32 axis",
    "Slice": "i32 axis; i32[] slicePoints; NetSource sourceType",
    "SliceTf": "DataType T",
    "StridedSliceParam": "DataType Index T; i32 beginMask endMask ellipsisMask newAxisMask shrinkAxisMask fromType",
    "Crop": "i32 axis=2; i32[] offset",
    "PadParam": "PadValueMode mode",
    "Gather": "DataType Tindices Tparams; bool validateIndices; i32 axis",
    "GatherV2": "DataType Taxis Tindices Tparams",
    "SpaceBatch": "Blob blockShape padding",
    "DepthSpaceParam": "i32 blockSize; DepthToSpaceMode mode",
    "ReverseSequenceParam": "i32 batchDim seqDim",
    "OneHotParam": "DataType dType=DT_FLOAT; i32 axis=-1",
    "ShapeParam": "bool hasStart; i32 start; bool hasEnd; i32 end",
    "Size": "DataType outputDataType",
    "Range": "DataType Tidx",
    "Rank": "",
    "Fill": "",
}

_VISION = {
    "Interp": """f32 widthScale heightScale; i32 outputWidth outputHeight resizeType;
        bool alignCorners halfPixelCenters; f32 widthOffset heightOffset cubicCoeffA=-0.75;
        CoordinateTransformationMode ctm; f32 depthScale; i32 outputDepth; f32 depthOffset""",
    "Resize": "f32 xScale yScale",
    "GridSample": "SampleMode mode; BorderMode paddingMode; bool alignCorners backward",
    "CropAndResize": "f32 extrapolationValue; CropAndResizeMethod method",
    "RoiParameters": """i32 pooledWidth pooledHeight; f32 spatialScale; i32 samplingRatio=-1; bool aligned;
        PoolType poolType=AVEPOOL; bool outputGrad""",
    "PriorBox": """f32[] minSizes maxSizes aspectRatios variances; bool flip clip;
        i32 imageWidth imageHeight stepWidth stepHeight; f32 offset""",
    "Proposal": """i32 featStride baseSize preNmsTopN afterNmsTopN; f32 nmsThreshold; i32 minSize;
        Blob ratios scales anchors""",
    "DetectionOutput": """i32 classCount; f32 nmsThresholdold; i32 nmsTopK keepTopK; f32 confidenceThreshold;
        i32 shareLocation backgroundLable varianceEncodedTarget codeType; f32 objectnessScore=0.01""",
    "DetectionPostProcessParam": """i32 maxDetections maxClassesPerDetection detectionsPerClass;
        f32 nmsScoreThreshold iouThreshold; i32 numClasses; bool useRegularNMS; f32[] centerSizeEncoding""",
    "NonMaxSuppressionV2": "",
    "ImageProcessParam": """FilterType filterType; ImageFormatType sourceFormat destFormat; WrapType wrap;
        f32[] mean normal transform; i8 paddingValue; i32[] shape; DataType outputType; bool draw""",
}

_QUANTIZED_POOL = """i32 kernelX kernelY; ModeFormat modelFormat; i32 outputActivationMax outputActivationMin;
    PoolPadType padType; i32 padX padY strideX strideY; DataType type"""

_QUANTIZED = {
    "QuantizedFloatParam": """i8[] weight; i32[] bias; f32[] scale tensorScale; QuantizeAlgo method; i32 nbits=8;
        i8 zeroPoint outputZeroPoint clampMin=-128 clampMax=127; i32[] winogradAttr; DataType outputDataType=DT_INT8;
        f32[] floatzeros""",
    "EltwiseInt8": "EltwiseType type; QuantizedFloatParam inputQuan0 inputQuan1 outputQuan",
    "QuantizedParam": "i32 zeroPoint; f32 scale",
    "QuantizeV2": "DataType type; QuantizeMode mode; QuantizeRoundMode roundMode",
    "QuantizeMaxMin": "DataType T",
    "Dequantize": "QuantizedParam inputQuantizedParam; QuantizeMode mode; ModeFormat modelFormat; DataType type",
    "Requantize": "",
    "RequantizationRange": "",
    "QuantizedAdd": """FusedActivation activationType;
        QuantizedParam input1QuantizedParam input2QuantizedParam outputQuantizedParam""",
    "QuantizedAvgPool": _QUANTIZED_POOL,
    "QuantizedMaxPool": _QUANTIZED_POOL,
    "QuantizedBiasAdd": "i32[] bias; DataType inputType; i32 max min; DataType outputType",
    "QuantizedConcat": """FusedActivation activationType; i32 axis; f32[] inputScale; i32[] inputZeroPoint;
        QuantizedParam outputQuantizedParam""",
    "QuantizedLogistic": "QuantizedParam inputQuantizedParam outputQuantizedParam",
    "QuantizedMatMul": "bool transposeA transposeB",
    "QuantizedRelu": "DataType type",
    "QuantizedRelu6": "DataType type",
    "QuantizedReshape": "i32[] dims; ModeFormat modelFormat",
    "QuantizedSoftmax": "f32 beta inputScale",
    "TfQuantizedConv2D": """i32[] bias; bool biasflag; Convolution2DCommon common; u8[] weight;
        FusedActivation activationType; i32 multiplier outMax outMin shift; QuantizedParam biasQuantizedParam;
        i32 depthMultiplier; QuantizedParam filterQuantizedParam inputQuantizedParam; ModeFormat modelFormat;
        QuantizedParam outputQuantizedParam""",
}

SCHEMA = Schema(
    root="Net",
    enums=ENUMS,
    unions={"OpParameter": OP_PARAMETERS},
    tables=_GRAPH | _CONTROL_FLOW | _LAYERS | _ARITHMETIC | _MOVEMENT | _VISION | _QUANTIZED,
)
