"""TensorFlow's conventions, which TFLite and some of MNN's operators share."""
