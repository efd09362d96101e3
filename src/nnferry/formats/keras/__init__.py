"""Keras's `.keras` and `.h5` files. They name layers and hold no graph, so Keras itself exports them."""

from nnferry.formats.base import Format, Marks, Runtime

FORMAT = Format(
    "keras",
    __name__,
    title="Keras",
    suffixes=(".keras", ".h5", ".hdf5"),
    runtime=Runtime("Keras", module="keras", extra="keras"),
    marks=Marks(
        magic=rb"\x89HDF\r\n",
        zip_members=("model.weights.h5", "model.weights.npz"),
        folder_files=("model.weights.h5",),
    ),
)
