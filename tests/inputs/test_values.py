"""Generated and given input values."""

import numpy as np

from tvm_harness.wire import tensors


def inputs_of(lab, name, **options):
    return tensors.read(lab.prepared(name, **options).input_sets[0].inputs)


def test_generated_inputs_match_their_use(lab):
    graph = """g (int64[2,40] ids, int64[2,8] attention_mask, float[300,4] table, int64[50,2] at)
        => (float[2,40,4] y, int64[2,8] m, float[50] n)
        { c = Cast<to=6>(ids) y = Gather(table, c) m = Neg(attention_mask)
          n = GatherND(table, at) }"""
    lab.model("tokens", graph)
    ids, mask, _, at = inputs_of(lab, "tokens")
    assert 0 <= ids.min() < 200 < ids.max() < 300
    assert mask.tolist() == [[1] * 6 + [0] * 2] * 2
    assert at[:, 1].max() == 3 < at[:, 0].max() < 300
    assert lab.run().outcome == "pass"


def test_a_seed_depends_on_the_model_and_the_input_alone(lab):
    lab.model("m", "g (float[5] a, float[5] b) => (float[5] y) { y = Add(a, b) }")
    a, b = inputs_of(lab, "m")
    lab.model("m", "g (float[9] new, float[5] b) => (float[5] y) { y = Neg(b) }")
    assert np.array_equal(inputs_of(lab, "m")[1], b)
    assert not np.array_equal(a, b)
    assert not np.array_equal(inputs_of(lab, "m", input_seed=1)[1], b)


def test_a_manifest_gives_ranges_values_and_files(lab):
    np.save(lab.root / "models" / "c.npy", np.float32([7, 8, 9]))
    graph = "g (float[3] a, float[3] b, float[N] c) => (float[3] y) { y = Sum(a, b, c) }"
    lab.model("m", graph, 'inputs = { a.range = [4, 5], b.values = [1, 2, 3], c.file = "c.npy" }')
    a, b, c = inputs_of(lab, "m")
    assert ((a >= 4) & (a <= 5)).all()
    assert b.tolist() == [1, 2, 3]
    assert c.tolist() == [7, 8, 9]
