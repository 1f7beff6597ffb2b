"""The formats in which a device lays out a storage, by CANN's numbers for them."""

#: In these, the elements lie as on the CPU. Any other is a private format, which is tiled, padded
#: or transposed. torch_npu's FormatHelper.cpp has the list; NCL is its name for three dimensions.
BASE = {0: "NCHW", 1: "NHWC", 2: "ND", 30: "NCDHW", 47: "NCL"}
ND = 2
FRACTAL_NZ = 29
