"""Caffe's prototxt and caffemodel."""
