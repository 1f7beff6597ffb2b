"""What patches share about torch and torch_npu. Importing it imports neither."""
