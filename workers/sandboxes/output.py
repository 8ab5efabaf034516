class Output:
    """Keeps the two ends of a stream, in bounded memory."""

    def __init__(self, most: int) -> None:
        self.head_room = most // 2
        self.tail_room = most - self.head_room
        self.head, self.tail = bytearray(), bytearray()
        self.left_out = 0

    def add(self, data: bytes) -> None:
        room = self.head_room - len(self.head)
        self.head += data[:room]
        self.tail += data[room:]
        if (excess := len(self.tail) - self.tail_room) > 0:
            del self.tail[:excess]
            self.left_out += excess

    def text(self) -> str:
        gap = f"\n[{self.left_out:,} bytes left out]\n".encode() if self.left_out else b""
        return (self.head + gap + self.tail).decode(errors="replace")
