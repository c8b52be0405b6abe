"""Generated graphs trigger no unknown defect of TVM.

Opt-in: name this file, or give --nightly.
"""


def test_no_new_defect(defect_hunt):
    defect_hunt().assert_ok()
