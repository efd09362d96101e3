"""Caffe's messages, in the notation of `nnferry.wire.proto_schema`. Nested types go by flat names.

Parse a prototxt as NetParameter and a caffemodel as NetWeights. Forks agree on the names of their additions but not on
the numbers, so NetWeights declares only what every fork shares, and the numbers from 9000 up occur in no file.
Paths are bytes, since they are often in a local encoding.
"""

from nnferry.wire.proto_schema import Schema

_NET = """
NetWeights: 1 name bytes, 2 layers V1LayerWeights[], 100 layer LayerWeights[]
LayerWeights: 1 name string, 2 type string, 7 blobs BlobProto[]
V1LayerWeights: 1 layer V0LayerParameter, 4 name string, 5 type LayerType, 6 blobs BlobProto[]
BlobProto: 1 num int32, 2 channels int32, 3 height int32, 4 width int32, 5 data float[] packed bulk,
    6 diff float[] packed bulk, 7 shape BlobShape, 8 double_data double[] packed bulk,
    9 double_diff double[] packed bulk
BlobShape: 1 dim int64[] packed

NetParameter: 1 name bytes, 2 layers V1LayerParameter[], 3 input string[], 4 input_dim int32[],
    5 force_backward bool, 6 state NetState, 7 debug_info bool, 8 input_shape BlobShape[], 100 layer LayerParameter[]
Phase = TRAIN 0, TEST 1
NetState: 1 phase Phase =TEST, 2 level int32, 3 stage string[]
NetStateRule: 1 phase Phase, 2 min_level int32, 3 max_level int32, 4 stage string[], 5 not_stage string[]

LayerParameter: 1 name string, 2 type string, 3 bottom string[], 4 top string[], 5 loss_weight float[],
    6 param ParamSpec[], 7 blobs BlobProto[], 8 include NetStateRule[], 9 exclude NetStateRule[], 10 phase Phase,
    11 propagate_down bool[], 100 transform_param TransformationParameter, 101 loss_param LossParameter,
    102 accuracy_param AccuracyParameter, 103 argmax_param ArgMaxParameter, 104 concat_param ConcatParameter,
    105 contrastive_loss_param ContrastiveLossParameter, 106 convolution_param ConvolutionParameter,
    107 data_param DataParameter, 108 dropout_param DropoutParameter, 109 dummy_data_param DummyDataParameter,
    110 eltwise_param EltwiseParameter, 111 exp_param ExpParameter, 112 hdf5_data_param HDF5DataParameter,
    113 hdf5_output_param HDF5OutputParameter, 114 hinge_loss_param HingeLossParameter,
    115 image_data_param ImageDataParameter, 116 infogain_loss_param InfogainLossParameter,
    117 inner_product_param InnerProductParameter, 118 lrn_param LRNParameter,
    119 memory_data_param MemoryDataParameter, 120 mvn_param MVNParameter, 121 pooling_param PoolingParameter,
    122 power_param PowerParameter, 123 relu_param ReLUParameter, 124 sigmoid_param EngineParameter,
    125 softmax_param SoftmaxParameter, 126 slice_param SliceParameter, 127 tanh_param EngineParameter,
    128 threshold_param ThresholdParameter, 129 window_data_param WindowDataParameter,
    130 python_param PythonParameter, 131 prelu_param PReLUParameter, 132 spp_param SPPParameter,
    133 reshape_param ReshapeParameter, 134 log_param LogParameter, 135 flatten_param FlattenParameter,
    136 reduction_param ReductionParameter, 137 embed_param EmbedParameter, 138 tile_param TileParameter,
    139 batch_norm_param BatchNormParameter, 140 elu_param ELUParameter, 141 bias_param BiasParameter,
    142 scale_param ScaleParameter, 143 input_param InputParameter, 144 crop_param CropParameter,
    145 parameter_param ParameterParameter, 146 recurrent_param RecurrentParameter, 147 swish_param SwishParameter,
    148 clip_param ClipParameter, 202 permute_param PermuteParameter, 203 prior_box_param PriorBoxParameter,
    204 detection_output_param DetectionOutputParameter, 206 norm_param NormalizeParameter,
    9000 relu6_param ReLUParameter, 9001 upsample_param UpsampleParameter, 9002 interp_param InterpParameter,
    9003 shuffle_channel_param ShuffleChannelParameter, 9004 roi_pooling_param ROIPoolingParameter,
    9005 psroi_pooling_param PSROIPoolingParameter, 9006 bn_param BNParameter

LayerType = NONE 0, ACCURACY 1, BNLL 2, CONCAT 3, CONVOLUTION 4, DATA 5, DROPOUT 6, EUCLIDEAN_LOSS 7, FLATTEN 8,
    HDF5_DATA 9, HDF5_OUTPUT 10, IM2COL 11, IMAGE_DATA 12, INFOGAIN_LOSS 13, INNER_PRODUCT 14, LRN 15,
    MULTINOMIAL_LOGISTIC_LOSS 16, POOLING 17, RELU 18, SIGMOID 19, SOFTMAX 20, SOFTMAX_LOSS 21, SPLIT 22, TANH 23,
    WINDOW_DATA 24, ELTWISE 25, POWER 26, SIGMOID_CROSS_ENTROPY_LOSS 27, HINGE_LOSS 28, MEMORY_DATA 29, ARGMAX 30,
    THRESHOLD 31, DUMMY_DATA 32, SLICE 33, MVN 34, ABSVAL 35, SILENCE 36, CONTRASTIVE_LOSS 37, EXP 38,
    DECONVOLUTION 39
V1LayerParameter: 1 layer V0LayerParameter, 2 bottom string[], 3 top string[], 4 name string, 5 type LayerType,
    6 blobs BlobProto[], 7 blobs_lr float[], 8 weight_decay float[], 9 concat_param ConcatParameter,
    10 convolution_param ConvolutionParameter, 11 data_param DataParameter, 12 dropout_param DropoutParameter,
    13 hdf5_data_param HDF5DataParameter, 14 hdf5_output_param HDF5OutputParameter,
    15 image_data_param ImageDataParameter, 16 infogain_loss_param InfogainLossParameter,
    17 inner_product_param InnerProductParameter, 18 lrn_param LRNParameter, 19 pooling_param PoolingParameter,
    20 window_data_param WindowDataParameter, 21 power_param PowerParameter,
    22 memory_data_param MemoryDataParameter, 23 argmax_param ArgMaxParameter, 24 eltwise_param EltwiseParameter,
    25 threshold_param ThresholdParameter, 26 dummy_data_param DummyDataParameter,
    27 accuracy_param AccuracyParameter, 29 hinge_loss_param HingeLossParameter, 30 relu_param ReLUParameter,
    31 slice_param SliceParameter, 32 include NetStateRule[], 33 exclude NetStateRule[], 34 mvn_param MVNParameter,
    35 loss_weight float[], 36 transform_param TransformationParameter, 37 tanh_param EngineParameter,
    38 sigmoid_param EngineParameter, 39 softmax_param SoftmaxParameter,
    40 contrastive_loss_param ContrastiveLossParameter, 41 exp_param ExpParameter, 42 loss_param LossParameter,
    1001 param string[], 1002 blob_share_mode DimCheckMode[]
# Enough of the oldest layout to name a layer and find its weights.
V0LayerParameter: 1 name string, 2 type string, 50 blobs BlobProto[]
"""

_LAYERS = """
Engine = DEFAULT 0, CAFFE 1, CUDNN 2, MKL2017 9000, MKLDNN 9001
EngineParameter: 1 engine Engine
ArgMaxParameter: 1 out_max_val bool, 2 top_k uint32 =1, 3 axis int32
BatchNormParameter: 1 use_global_stats bool, 2 moving_average_fraction float =0.999, 3 eps float =1e-5
BiasParameter: 1 axis int32 =1, 2 num_axes int32 =1, 3 filler FillerParameter
ClipParameter: 1 min float, 2 max float
ConcatParameter: 1 concat_dim uint32 =1, 2 axis int32 =1
ConvolutionParameter: 1 num_output uint32, 2 bias_term bool =true, 3 pad uint32[], 4 kernel_size uint32[],
    5 group uint32 =1, 6 stride uint32[], 7 weight_filler FillerParameter, 8 bias_filler FillerParameter,
    9 pad_h uint32, 10 pad_w uint32, 11 kernel_h uint32, 12 kernel_w uint32, 13 stride_h uint32, 14 stride_w uint32,
    15 engine Engine, 16 axis int32 =1, 17 force_nd_im2col bool, 18 dilation uint32[]
CropParameter: 1 axis int32 =2, 2 offset uint32[]
DropoutParameter: 1 dropout_ratio float =0.5, 9000 scale_train bool =true
EltwiseOp = PROD 0, SUM 1, MAX 2
EltwiseParameter: 1 operation EltwiseOp =SUM, 2 coeff float[], 3 stable_prod_grad bool =true
ELUParameter: 1 alpha float =1
EmbedParameter: 1 num_output uint32, 2 input_dim uint32, 3 bias_term bool =true, 4 weight_filler FillerParameter,
    5 bias_filler FillerParameter
ExpParameter: 1 base float =-1, 2 scale float =1, 3 shift float
FlattenParameter: 1 axis int32 =1, 2 end_axis int32 =-1
InnerProductParameter: 1 num_output uint32, 2 bias_term bool =true, 3 weight_filler FillerParameter,
    4 bias_filler FillerParameter, 5 axis int32 =1, 6 transpose bool
InputParameter: 1 shape BlobShape[]
LogParameter: 1 base float =-1, 2 scale float =1, 3 shift float
NormRegion = ACROSS_CHANNELS 0, WITHIN_CHANNEL 1
LRNParameter: 1 local_size uint32 =5, 2 alpha float =1, 3 beta float =0.75, 4 norm_region NormRegion, 5 k float =1,
    6 engine Engine
MVNParameter: 1 normalize_variance bool =true, 2 across_channels bool, 3 eps float =1e-9
ParameterParameter: 1 shape BlobShape
PoolMethod = MAX 0, AVE 1, STOCHASTIC 2
RoundMode = CEIL 0, FLOOR 1
PoolingParameter: 1 pool PoolMethod, 2 kernel_size uint32, 3 stride uint32 =1, 4 pad uint32, 5 kernel_h uint32,
    6 kernel_w uint32, 7 stride_h uint32, 8 stride_w uint32, 9 pad_h uint32, 10 pad_w uint32, 11 engine Engine,
    12 global_pooling bool, 13 round_mode RoundMode, 9000 ceil_mode bool =true
PowerParameter: 1 power float =1, 2 scale float =1, 3 shift float
PReLUParameter: 1 filler FillerParameter, 2 channel_shared bool
PythonParameter: 1 module string, 2 layer string, 3 param_str bytes, 4 share_in_parallel bool
RecurrentParameter: 1 num_output uint32, 2 weight_filler FillerParameter, 3 bias_filler FillerParameter,
    4 debug_info bool, 5 expose_hidden bool
ReductionOp = SUM 1, ASUM 2, SUMSQ 3, MEAN 4
ReductionParameter: 1 operation ReductionOp =SUM, 2 axis int32, 3 coeff float =1
ReLUParameter: 1 negative_slope float, 2 engine Engine
ReshapeParameter: 1 shape BlobShape, 2 axis int32, 3 num_axes int32 =-1
ScaleParameter: 1 axis int32 =1, 2 num_axes int32 =1, 3 filler FillerParameter, 4 bias_term bool,
    5 bias_filler FillerParameter
SliceParameter: 1 slice_dim uint32 =1, 2 slice_point uint32[], 3 axis int32 =1
SoftmaxParameter: 1 engine Engine, 2 axis int32 =1
SPPParameter: 1 pyramid_height uint32, 2 pool PoolMethod, 6 engine Engine
SwishParameter: 1 beta float =1
ThresholdParameter: 1 threshold float
TileParameter: 1 axis int32 =1, 2 tiles int32
"""

_FORKS = """
PermuteParameter: 1 order uint32[]
NormalizeParameter: 1 across_spatial bool =true, 2 scale_filler FillerParameter, 3 channel_shared bool =true,
    4 eps float =1e-10
PriorBoxParameter: 1 min_size float[], 2 max_size float[], 3 aspect_ratio float[], 4 flip bool =true, 5 clip bool,
    6 variance float[], 7 img_size uint32, 8 img_h uint32, 9 img_w uint32, 10 step float, 11 step_h float,
    12 step_w float, 13 offset float =0.5
CodeType = CORNER 1, CENTER_SIZE 2, CORNER_SIZE 3
DetectionOutputParameter: 1 num_classes uint32, 2 share_location bool =true, 3 background_label_id int32,
    4 nms_param NonMaximumSuppressionParameter, 5 save_output_param SaveOutputParameter,
    6 code_type CodeType =CORNER, 7 keep_top_k int32 =-1, 8 variance_encoded_in_target bool,
    9 confidence_threshold float, 10 visualize bool, 11 visualize_threshold float, 12 save_file bytes,
    9000 clip bool, 9001 normalized_bbox bool =true
NonMaximumSuppressionParameter: 1 nms_threshold float =0.3, 2 top_k int32, 3 eta float =1
SaveOutputParameter: 1 output_directory bytes, 2 output_name_prefix bytes, 3 output_format bytes,
    4 label_map_file bytes, 5 name_size_file bytes, 6 num_test_image uint32

# Forks disagree on the default scale.
UpsampleParameter: 1 scale float, 2 scale_h uint32, 3 scale_w uint32, 4 pad_out_h bool, 5 pad_out_w bool,
    6 upsample_h uint32, 7 upsample_w uint32
InterpParameter: 1 height int32, 2 width int32, 3 zoom_factor int32 =1, 4 shrink_factor int32 =1, 5 pad_beg int32,
    6 pad_end int32
ShuffleChannelParameter: 1 group uint32 =1
ROIPoolingParameter: 1 pooled_h uint32, 2 pooled_w uint32, 3 spatial_scale float =1
PSROIPoolingParameter: 1 spatial_scale float, 2 output_dim int32, 3 group_size int32
BNMode = LEARN 0, INFERENCE 1
BNParameter: 1 scale_filler FillerParameter, 2 shift_filler FillerParameter, 3 bn_mode BNMode
"""

_TRAINING = """
DimCheckMode = STRICT 0, PERMISSIVE 1
ParamSpec: 1 name string, 2 share_mode DimCheckMode, 3 lr_mult float =1, 4 decay_mult float =1
VarianceNorm = FAN_IN 0, FAN_OUT 1, AVERAGE 2
FillerParameter: 1 type string =constant, 2 value float, 3 min float, 4 max float =1, 5 mean float, 6 std float =1,
    7 sparse int32 =-1, 8 variance_norm VarianceNorm

TransformationParameter: 1 scale float =1, 2 mirror bool, 3 crop_size uint32, 4 mean_file bytes,
    5 mean_value float[], 6 force_color bool, 7 force_gray bool
Backend = LEVELDB 0, LMDB 1
DataParameter: 1 source bytes, 2 scale float =1, 3 mean_file bytes, 4 batch_size uint32, 5 crop_size uint32,
    6 mirror bool, 7 rand_skip uint32, 8 backend Backend, 9 force_encoded_color bool, 10 prefetch uint32 =4
DummyDataParameter: 1 data_filler FillerParameter[], 2 num uint32[], 3 channels uint32[], 4 height uint32[],
    5 width uint32[], 6 shape BlobShape[]
HDF5DataParameter: 1 source bytes, 2 batch_size uint32, 3 shuffle bool
HDF5OutputParameter: 1 file_name bytes
ImageDataParameter: 1 source bytes, 2 scale float =1, 3 mean_file bytes, 4 batch_size uint32 =1, 5 crop_size uint32,
    6 mirror bool, 7 rand_skip uint32, 8 shuffle bool, 9 new_height uint32, 10 new_width uint32,
    11 is_color bool =true, 12 root_folder bytes
MemoryDataParameter: 1 batch_size uint32, 2 channels uint32, 3 height uint32, 4 width uint32
WindowDataParameter: 1 source bytes, 2 scale float =1, 3 mean_file bytes, 4 batch_size uint32, 5 crop_size uint32,
    6 mirror bool, 7 fg_threshold float =0.5, 8 bg_threshold float =0.5, 9 fg_fraction float =0.25,
    10 context_pad uint32, 11 crop_mode string =warp, 12 cache_images bool, 13 root_folder bytes

NormalizationMode = FULL 0, VALID 1, BATCH_SIZE 2, NONE 3
LossParameter: 1 ignore_label int32, 2 normalize bool, 3 normalization NormalizationMode =VALID
AccuracyParameter: 1 top_k uint32 =1, 2 axis int32 =1, 3 ignore_label int32
ContrastiveLossParameter: 1 margin float =1, 2 legacy_version bool
Norm = L1 1, L2 2
HingeLossParameter: 1 norm Norm =L1
InfogainLossParameter: 1 source bytes, 2 axis int32 =1
"""

SCHEMA = Schema("nnferry.caffe", _NET + _LAYERS + _FORKS + _TRAINING)
