class NpuCompatError(RuntimeError):
    """Something that the user can put right, said in one line.

    It is no ImportError: frameworks catch those around `import torch_npu` and carry on.
    """
