"""A network camera on loopback, which sends H.264 by RTSP as fast as it is taken."""

import contextlib
import re
import socket
import struct
import threading

import av

_DESCRIPTION = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n"
    "m=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
)
_HEADERS = {
    "DESCRIBE": f"Content-Type: application/sdp\r\nContent-Length: {len(_DESCRIPTION)}\r\n",
    "SETUP": "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n",
}


def _greet(connection):
    lines, method = connection.makefile("r", newline="\r\n"), ""
    while method != "PLAY":
        request = "".join(iter(lambda: lines.readline() or "\r\n", "\r\n"))
        method, number = request.split()[0], re.search(r"CSeq: (\d+)", request)[1]
        head = f"RTSP/1.0 200 OK\r\nCSeq: {number}\r\nSession: 1\r\n{_HEADERS.get(method, '')}\r\n"
        connection.sendall((head + _DESCRIPTION * (method == "DESCRIBE")).encode())


def _send(connection, video):
    number = 0
    with av.open(str(video)) as container:
        for packet in container.demux(video=0):
            units = re.split(b"\0?\0\0\1", bytes(packet))[1:]
            for index, unit in enumerate(units, 1):
                number, kind = number + 1, 96 | 128 * (index == len(units))
                head = struct.pack("!BBHII", 128, kind, number % 65536, packet.pts, 1)
                connection.sendall(struct.pack("!cBH", b"$", 0, 12 + len(unit)) + head + unit)


@contextlib.contextmanager
def camera(*videos):
    """Gives an address. Each connection gets the next MPEG-TS file, and then none is taken."""
    server = socket.create_server(("127.0.0.1", 0))
    server.settimeout(300)
    address = f"rtsp://nurse:secret@127.0.0.1:{server.getsockname()[1]}/key/secret"

    def serve():
        with server, contextlib.suppress(OSError):
            for video in videos:
                with server.accept()[0] as connection:
                    _greet(connection)
                    _send(connection, video)
                    connection.shutdown(socket.SHUT_WR)
                    while connection.recv(4096):  # Closing early would discard what is unread.
                        pass

    threading.Thread(target=serve, daemon=True).start()
    yield address
