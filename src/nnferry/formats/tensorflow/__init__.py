"""TensorFlow's GraphDef and SavedModel."""
