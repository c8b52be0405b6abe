"""Generated graphs meet no defect of TVM that is not yet known.

Opt-in: name this file, or give --nightly.
"""


def test_no_new_defect(defect_hunt):
    defect_hunt().assert_ok()
