"""The HTTP front. It imports the services' functions for their types, and the pools run them."""

import json
from collections.abc import AsyncIterator
from pathlib import Path

from advice import DESCRIBE
from catalog import Tea
from fastapi import FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from quotes import QUOTE, Order, Quote
from search import SCORE

import poolmgr

STATUSES = {"TPEITYPE": 422, "TPENOENT": 503, "TPELIMIT": 503, "TPETIME": 504}

app = FastAPI(title="Tea shop")
client = poolmgr.AsyncClient()


@app.exception_handler(poolmgr.CallError)
async def call_failed(request: Request, error: poolmgr.CallError) -> JSONResponse:
    return JSONResponse({"code": error.code, "outcome": error.outcome}, STATUSES.get(error.code, 502))


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@app.post("/quote")
async def quote(order: Order) -> Quote:
    return await client.call(QUOTE, order)


@app.get("/search")
async def search(query: str) -> Tea:
    scores = await client.call(SCORE, query)
    return list(Tea)[scores.argmax()]


@app.get("/describe/{tea}")
async def describe(tea: Tea) -> StreamingResponse:
    """Send each word as a server-sent event. If the browser leaves, the service's generator is closed."""

    async def events() -> AsyncIterator[str]:
        try:
            async with client.stream(DESCRIBE, tea) as words:
                async for word in words:
                    yield f"data: {json.dumps(word)}\n\n"
        except poolmgr.CallError as error:  # the status has been sent already
            yield f"event: failed\ndata: {error.code}\n\n"
        else:
            yield "event: end\ndata:\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
