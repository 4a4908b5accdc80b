"""Small models that are written without the onnx package."""

# ONNX's numbers for the element types.
ELEMENT_TYPES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """One field of a protobuf message."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(content)) + content


class EachInputThrough:
    """Stands in for a ModelProto that applies `operator` to each (name, type, shape) it takes."""

    def __init__(self, operator, *inputs):
        self.graph = b""
        for name, dtype, shape in inputs:
            axes = b"".join(field(1, field(1 if isinstance(n, int) else 2, n)) for n in shape)
            tensor_type = field(2, field(1, field(1, ELEMENT_TYPES[dtype]) + field(2, axes)))
            self.graph += field(1, field(1, name) + field(2, name + "'") + field(4, operator))
            self.graph += field(11, field(1, name) + tensor_type)
            self.graph += field(12, field(1, name + "'") + tensor_type)

    def SerializeToString(self):  # noqa: N802
        return field(1, 8) + field(7, self.graph) + field(8, field(2, 17))


class AppendsToPast:
    """Stands in for a ModelProto: present = Concat(past, x), and found = NonZero(present)."""

    def __init__(self, past="past", present="present"):
        self.past, self.present = past, present

    def SerializeToString(self):  # noqa: N802
        past, present = self.past, self.present

        def port(name, label):
            axes = field(1, field(1, 2)) + field(1, field(2, label))
            return field(1, name) + field(2, field(1, field(1, 1) + field(2, axes)))

        axis = field(5, field(1, "axis") + field(3, 1) + field(20, 2))
        concat = field(1, past) + field(1, "x") + field(2, present) + field(4, "Concat") + axis
        graph = field(1, concat)
        graph += field(1, field(1, present) + field(2, "found") + field(4, "NonZero"))
        graph += field(11, port("x", "n")) + field(11, port(past, "m"))
        graph += field(12, field(1, "found")) + field(12, field(1, present))
        return field(1, 8) + field(7, graph) + field(8, field(2, 17))


def value_info(name, dtype, shape):
    """Declares a tensor. An axis is a number, a name or None, and a shape of None is unknown."""

    def axis(n):
        return field(1, b"" if n is None else field(1 if isinstance(n, int) else 2, n))

    axes = b"" if shape is None else field(2, b"".join(map(axis, shape)))
    return field(1, name) + field(2, field(1, field(1, ELEMENT_TYPES[dtype]) + axes))


def initializer(name, array, location=None):
    """With a location, the caller writes the array's bytes to that file."""
    head = b"".join(field(1, n) for n in array.shape) + field(2, ELEMENT_TYPES[array.dtype.name])
    if location is None:
        return head + field(8, name) + field(9, array.tobytes())
    return (
        head + field(8, name) + field(13, field(1, "location") + field(2, location)) + field(14, 1)
    )


def model_of(nodes, inputs, outputs, initializers=(), fields=b""):
    """Returns a model's bytes. A node is a text such as "y = Add x w"."""
    graph = field(2, "the graph")
    for node in nodes:
        output, _, operator, *operands = node.split()
        reads = b"".join(field(1, name) for name in operands)
        graph += field(1, reads + field(2, output) + field(4, operator))
    graph += b"".join(field(5, tensor) for tensor in initializers)
    graph += b"".join(field(11, value_info(*port)) for port in inputs)
    graph += b"".join(field(12, value_info(*port)) for port in outputs)
    return field(1, 8) + field(7, graph) + field(8, field(2, 18)) + fields
