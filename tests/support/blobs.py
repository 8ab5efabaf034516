import io

from envhub.domain.blobs import digest_of


class MemoryBlobs(dict):
    """A blob store for code that needs no Django."""

    def put(self, data):
        self[digest_of(data)] = data
        return digest_of(data)

    def put_file(self, path):
        return self.put(path.read_bytes())

    def get(self, digest):
        return self[digest]

    def open(self, digest):
        return io.BytesIO(self[digest])
