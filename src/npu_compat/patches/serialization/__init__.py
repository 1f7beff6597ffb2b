"""`pinned`, `save`, `pickle` and `load`.

The first three share one wrapper of each function on the way to a file, which asks what is on:

    torch.save -> _zip -> _pinned_writer -> _staging -> the file
    pickle     -> _legacy                            -> bytes
    each tensor -> _reduce;  each storage -> _host

Each imports these modules as it is installed. They need wrapt, which is too slow to import for
`npu-compat status`, or in the middle of a save.
"""
