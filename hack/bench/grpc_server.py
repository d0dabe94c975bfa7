"""A gRPC server with no service and no client. It runs as a script, to show what gRPC's timers cost."""

import asyncio
import os
import sys

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

import grpc


async def main() -> None:
    server = grpc.aio.server()
    server.add_insecure_port(f"unix:{sys.argv[1]}")
    await server.start()
    print("listening", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(main())
