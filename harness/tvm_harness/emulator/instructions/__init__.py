"""The C code for each PTX instruction, with one module per family."""
