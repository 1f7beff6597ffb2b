"""One module or package a patch. Its docstring is its page in the manual."""
