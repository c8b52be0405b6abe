"""The driver runs this to load a module. It prints a library's path, or an error.

Usage: python -I -S __main__.py DRIVER KEPT COMPILER... IMAGE
"""

import sys
import types
from pathlib import Path

if __name__ == "__main__":
    # An empty placeholder for the package avoids importing the whole harness for each module.
    package = sys.modules["tvm_harness"] = types.ModuleType("tvm_harness")
    package.__path__ = [str(Path(__file__).resolve().parents[1])]

    from tvm_harness.emulator.images import UnreadableImage
    from tvm_harness.emulator.libraries import NotCompiled, library_for

    _, driver, kept, *compiler, image = sys.argv
    try:
        print(library_for(Path(image).read_bytes(), compiler, Path(driver), Path(kept)))
    except (UnreadableImage, NotCompiled, OSError) as error:
        print(f"a module cannot be loaded: {error}")
