"""uvicorn's quick HTTP parser, with the bound on headers that it lacks. They arrive before any key is checked."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MOST_HEADER_BYTES = 64 * 1024


class BoundedProtocol(HttpToolsProtocol):
    _held = 0  # bytes since the parser last handed anything on, so trailers count too

    def data_received(self, data: bytes) -> None:
        self._held += len(data)
        super().data_received(data)
        if self._held > _MOST_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are longer than {_MOST_HEADER_BYTES} bytes.")

    def on_headers_complete(self) -> None:
        self._held = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._held = 0
        super().on_body(body)
