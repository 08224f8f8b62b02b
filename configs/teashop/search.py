"""A micro-batch. One matrix product scores all the queries that arrive together."""

import zlib

import numpy
from catalog import DESCRIPTIONS, Tea
from numpy.typing import NDArray

import poolmgr

Vector = NDArray[numpy.float32]
DIMENSIONS = 1024


def embed(texts: list[str]) -> Vector:
    """Count each text's runs of three letters, in a row of length 1. A real model would go here."""
    rows = numpy.zeros((len(texts), DIMENSIONS), numpy.float32)
    for row, text in zip(rows, texts, strict=True):
        for start in range(len(text) - 2):
            row[zlib.crc32(text[start : start + 3].lower().encode()) % DIMENSIONS] += 1
    return rows / numpy.linalg.norm(rows, axis=1, keepdims=True).clip(min=1)


TEAS = embed([DESCRIPTIONS[tea] for tea in Tea])


@poolmgr.service(typed=True, batch=32, wait=0.005)
def SCORE(queries: list[str]) -> list[Vector]:
    """Give each query an array with one score for each tea."""
    return list(embed(queries) @ TEAS.T)
