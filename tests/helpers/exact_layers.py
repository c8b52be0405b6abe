"""Generates layers whose results are exact in any order, for the rules of the level `fast`.

Their values are small whole numbers, their scales are powers of two, and their sizes are awkward.
"""

import numpy as np

from tests.helpers.arithmetic import Graphs


class Layers(Graphs):
    def add_layer(self, kind):
        first = len(self._nodes)
        self._dtype = self._random.choice(["float32", "float32", "float16"])
        result = KINDS[kind](self)
        name, dtype = result if isinstance(result, tuple) else (result, self._dtype)
        self._finish(name, dtype, first)

    def _pick(self, *choices):
        return self._random.choice(choices)

    def _data(self, *shape, special=(np.inf, -np.inf, np.nan), varying=()):
        values = self._rng.integers(-3, 4, shape).astype(self._dtype)
        values.flat[self._rng.integers(0, values.size, len(special))] = special
        return self._input(values, varying if self._random.random() < 0.4 else ())

    def _weights(self, *shape):
        values = self._rng.integers(1, 4, shape).astype(self._dtype)
        return self._stored(values, "w") if self._random.random() < 0.6 else self._input(values)

    def _numbers(self, values, dtype="int64"):
        return self._stored(np.array(values, dtype), str(values))

    def _window(self):
        return {
            "strides": [self._pick(1, 1, 2), self._pick(1, 2, 3)],
            "dilations": [self._pick(1, 1, 2), self._pick(1, 1, 2)],
            "pads": [self._random.randint(0, 1) for _ in range(4)],
        }

    def convolution(self):
        channels = self._pick(1, 3, 6, 18)
        group = self._pick(1, 1, channels, 3 if channels % 3 == 0 else 1)
        outputs = self._pick(channels, group * 5, group * 27)
        x = self._data(2, channels, 7, self._pick(9, 23), varying=(2, 3))
        weights = self._weights(outputs, channels // group, self._pick(1, 3), self._pick(1, 2, 3))
        return self._node("Conv", x, weights, group=group, **self._window())

    def convolution_in_bands(self):
        """Its padded image is too large for the cache, and its last band is not whole."""
        channels = self._pick(3, 12, 18)
        group = self._pick(1, channels, 3)
        x = self._data(2, channels, self._pick(101, 123), 1200 // channels + 7, varying=(0,))
        weights = self._weights(self._pick(channels, group * 2), channels // group, 3, 2)
        return self._node("Conv", x, weights, group=group, **self._window())

    def transposed_convolution(self):
        weights = self._weights(6, self._pick(1, 5), self._pick(2, 3), self._pick(2, 3))
        window = self._window()
        # Level 2 dilates its weights with zeros, which turn an infinity into NaNs.
        special = {"special": ()} if max(window["dilations"]) > 1 else {}
        x = self._data(1, 6, 5, 7, varying=(2, 3), **special)
        return self._node("ConvTranspose", x, weights, group=self._pick(1, 2), **window)

    def pointwise_transposed_convolution(self):
        """It has few outputs, or an image that is small beside its window."""
        outputs, side = self._pick((1, 9), (2, 9), (7, 1), (7, 2))
        group = self._pick(1, 2)
        x = self._data(2, 17 * group, side, side + 1, varying=(0,))
        weights = self._weights(17 * group, outputs, self._pick(3, 4), self._pick(4, 5))
        strides, pads = [1, self._pick(1, 2)], [self._random.randint(0, 1) for _ in range(4)]
        return self._node("ConvTranspose", x, weights, group=group, strides=strides, pads=pads)

    def product(self):
        rows, terms, columns = self._pick(1, 1, 3, 13), self._pick(5, 67), self._pick(1, 2, 21, 300)
        batch = self._pick((), (3,))
        left = self._data(*batch, rows, terms)
        if self._random.random() < 0.5:
            return self._node("MatMul", left, self._weights(*batch, terms, columns))
        order = [*range(len(batch)), len(batch) + 1, len(batch)]
        right = self._data(*batch, columns, terms, special=(), varying=(len(batch),))
        return self._node("MatMul", left, self._node("Transpose", right, perm=order))

    def product_in_float64(self):
        self._dtype = "float64"
        return self.product()

    def einsum(self):
        equation = self._pick(
            "bid,bjd->bij", "bihd,bjhd->bhij", "dib,dj->jbi", "ihd,hdj->ij", "bd,bd->b"
        )
        sizes = dict(zip("bihdj", self._random.sample([2, 3, 5, 9, 17], 5), strict=True))
        first, second = (map(sizes.get, axes) for axes in equation.partition("->")[0].split(","))
        return self._node("Einsum", self._data(*first), self._weights(*second), equation=equation)

    def reduction(self):
        shape = self._pick((3, 5, 37), (2, 301), (45, 19), (3, 1100), (2, 3, 7, 7), (6, 9))
        axes = self._pick([-1], [-1], [0], [-2, -1])
        operator = (
            "ReduceMax"
            if np.prod(np.array(shape)[axes]) > 600
            else self._pick("ReduceSum", "ReduceMax")
        )
        # What a maximum does with a NaN depends on the order.
        x = self._data(*shape, special=(np.inf,), varying=(len(shape) - 1,))
        return self._node(operator, x, self._numbers(axes), keepdims=self._pick(0, 1))

    def movement(self):
        shape = [self._pick(3, 9, 21, 40) for _ in range(3)]
        x = self._node(
            "Transpose",
            self._data(*shape, varying=(0, 2)),
            perm=self._pick([2, 0, 1], [1, 2, 0], [0, 2, 1]),
        )
        if self._random.random() < 0.5:
            x = self._node("Concat", x, self._node("Neg", x), axis=-1)
        return self._node("Pad", x, self._numbers([0, 1, self._pick(0, 3), 1, 0, 2]))

    def running_sum(self):
        self._dtype = self._pick(self._dtype, "float64", "int64")
        special = {"special": ()} if self._dtype == "int64" else {}
        x = self._data(self._pick(1, 4), 7, self._pick(2, 37), varying=(0, 1, 2), **special)
        flags = {"exclusive": self._pick(0, 1), "reverse": self._pick(0, 1)}
        return self._node("CumSum", x, self._numbers(self._pick(0, 1, -2, -1)), **flags)

    def tile(self):
        x = self._data(2, 3, self._pick(2, 10, 37), varying=(0,))
        return self._node("Tile", x, self._numbers([self._pick(1, 2), 3, self._pick(2, 5)]))

    def short_rows(self):
        """They may be symbolic, and shorter than a vector."""
        height, width = self._pick(1, 5), self._pick(3, 8, 13, 21, 37)
        values = self._rng.integers(-3, 4, (2, 6, height, width)).astype(self._dtype)
        x = self._input(values, self._pick((2, 3), (2, 3), (3,)))
        return self._node("Mul", self._node("Relu", x), self._weights(6, 1, 1))

    def pool(self):
        window = [self._pick(2, 5, 7), self._pick(3, 5, 9)]
        x = self._data(1, self._pick(3, 8), 15, 21, special=(np.inf,), varying=(2, 3))
        return self._node("MaxPool", x, kernel_shape=window, **self._window())

    def average(self):
        x = self._data(2, self._pick(8, 19), 9, self._pick(8, 13), varying=(0, 2, 3))
        return self._node(
            "AveragePool",
            x,
            kernel_shape=[4, self._pick(4, 8)],
            pads=[self._random.randint(0, 2) for _ in range(4)],
            count_include_pad=self._pick(0, 1),
        )

    def resize(self):
        mode = self._pick("nearest", "linear")
        scales = [2, 4] if mode == "linear" else [self._pick(0.5, 1.5, 2), self._pick(0.75, 3)]
        x = self._data(1, self._pick(1, 9), 6, 12, varying=(2, 3))
        if self._random.random() < 0.5:
            x = self._node(
                "Conv", x, self._weights(self._pick(2, 8), self.inputs[x].shape[1], 1, 1)
            )
        return self._node("Resize", x, "", self._numbers([1, 1, *scales], "float32"), mode=mode)

    def top_k(self):
        """Most of its values are tied."""
        x = self._data(5, 40, 3, special=(np.inf, -np.inf), varying=(0,))
        axis = self._pick(1, 1, -1)
        count = self._numbers([self._pick(1, 3) if axis < 0 else self._pick(1, 7, 40)])
        values = self._node("TopK", x, count, axis=axis, largest=self._pick(0, 1))
        self._nodes[-1].output.append(f"{values}_places")
        return self._pick(values, (f"{values}_places", "int64"))

    def suppression(self):
        """Scores and overlaps are often tied, and some boxes are flipped or empty."""
        boxes = self._input(np.float32(self._rng.integers(0, 9, (2, 60, 4))))
        scores = self._input(np.float32(self._rng.integers(0, 16, (2, 3, 60)) / 16))
        limits = (
            ([self._pick(1, 5, 100)], "int64"),
            ([self._pick(0.25, 0.5)], "float32"),
            ([0.25], "float32"),
        )
        numbers = (self._numbers(*each) for each in limits)
        return self._node("NonMaxSuppression", boxes, scores, *numbers), "int64"

    def unique(self):
        """Level 2 fails on the inverse of a flattened matrix."""
        self._dtype = self._pick(self._dtype, "float64", "int8", "int64")
        shape, axis = self._pick(((301,), None), ((9, 7), None), ((70, 2), 0), ((2, 90, 1), -2))
        if self._dtype.startswith("float"):
            # Level 2 sorts NaN last, except among slices of float16.
            count = 0 if self._dtype == "float16" and axis is not None else 9
            special = (np.inf, -np.inf, -0.0, *[np.nan] * count)
        else:
            special = (np.iinfo(self._dtype).min, np.iinfo(self._dtype).max)
        x = self._data(*shape, special=special, varying=(0, len(shape) - 1))
        attributes = {"sorted": self._pick(0, 1)} | ({} if axis is None else {"axis": axis})
        values = self._node("Unique", x, **attributes)
        count = self._pick(0, 1) if shape == (9, 7) else self._pick(0, 1, 2, 3)
        others = [f"{values}_{each}" for each in ("firsts", "groups", "counts")[:count]]
        self._nodes[-1].output.extend(others)
        return (others[-1], "int64") if others else values

    def quantized(self):
        self._dtype = "float32"
        channels, outputs = self._pick(3, 6, 18), self._pick(2, 6, 21)
        if is_convolution := self._random.random() < 0.6:
            group = self._pick(1, 1, 3) if outputs % 3 == 0 else 1
            shape, sizes, axis = (
                (1, channels, 7, 9),
                (outputs, channels // group, 3, self._pick(1, 2)),
                0,
            )
        else:
            shape, sizes, axis = (self._pick(1, 13), channels), (channels, outputs), 1
        # The integers reach both ends of their range, where an instruction could saturate.
        x = self._rounded(
            self._input(np.float32(self._rng.integers(-300, 300, shape)), self._pick((), (0,))), 1
        )
        weights = self._dequantized_weights(sizes, axis)
        if is_convolution:
            y = self._node("Conv", x, weights, group=group, **self._window())
        else:
            y = self._node("MatMul", x, weights)
        if self._random.random() < 0.4:
            return y
        y = self._rounded(y, 256)
        if self._random.random() < 0.5:
            # With the same scale and zero point again, or with others.
            parameters = self._nodes[-1].input[1:]
            y = self._node("Transpose", y)
            y = self._node("QuantizeLinear", y, *parameters)
            y = self._rounded(self._node("DequantizeLinear", y, *parameters), self._pick(256, 128))
        return self._rounded(
            self._node("Mul", y, self._rounded(self._node("LeakyRelu", y), 64)), 2**20
        )

    def quantized_product_of_inputs(self):
        self._dtype = "float32"
        terms = self._pick(5, 18)
        left, right = (
            self._rounded(self._input(np.float32(self._rng.integers(-300, 300, shape)), varying), 1)
            for shape, varying in (
                ((self._pick(1, 3, 13), terms), ()),
                ((self._pick(2, 21, 300), terms), self._pick((), (0,))),
            )
        )
        parameters = self._nodes[-1].input[1:]
        right = self._node("Transpose", right)
        if self._random.random() < 0.5:
            right = self._node("QuantizeLinear", right, *parameters)
            right = self._node("DequantizeLinear", right, *parameters)
        return self._node("MatMul", left, right)

    def _rounded(self, x, scale):
        dtype = self._pick("uint8", "int8")
        zero = self._pick(0, 7, 200) if dtype == "uint8" else self._pick(0, -128, 9)
        parameters = self._numbers(scale, "float32"), self._numbers(zero, dtype)
        return self._node(
            "DequantizeLinear", self._node("QuantizeLinear", x, *parameters), *parameters
        )

    def _dequantized_weights(self, sizes, axis):
        dtype, zero = self._pick(("int8", 0), ("int8", 0), ("uint8", 128), ("uint8", 3))
        limits = np.iinfo(dtype)
        values = self._rng.choice([limits.min, limits.max, 1, 77], sizes).astype(dtype)
        count = self._pick((), sizes[axis])
        scales = np.float32(2.0 ** self._rng.integers(-2, 1, count))
        stored = (
            self._stored(np.array(each), "q")
            for each in (values, scales, np.full(count, zero, dtype))
        )
        return self._node("DequantizeLinear", *stored, axis=axis)


KINDS = {
    name: function
    for name, function in vars(Layers).items()
    if callable(function) and not name.startswith(("_", "add_"))
}
