"""A relay that makes the database seem far away: python -m benchmarks.relay FROM TO SECONDS."""

import asyncio
import sys
from contextlib import suppress


async def pass_on(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
    loop = asyncio.get_running_loop()
    with suppress(ConnectionError):
        while data := await source.read(2**20):
            loop.call_later(delay, sink.write, data)
    loop.call_later(delay, sink.close)


async def serve(own_socket: str, server_socket: str, round_trip: float) -> None:
    async def relay(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_unix_connection(server_socket)
        await asyncio.gather(
            pass_on(from_client, to_server, round_trip / 2),
            pass_on(from_server, to_client, round_trip / 2),
        )

    await (await asyncio.start_unix_server(relay, own_socket)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], sys.argv[2], float(sys.argv[3])))
