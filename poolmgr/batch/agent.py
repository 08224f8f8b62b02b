"""The server `poolmgr.batch.agent`, which starts requests and watches those that are running."""

from poolmgr.batch.scheduling.loop import AgentLoop
from poolmgr.batch.server_base import LoopServer

LoopServer(AgentLoop)
