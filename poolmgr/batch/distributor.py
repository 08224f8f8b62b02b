"""The server `poolmgr.batch.distributor`, which posts reports and sends notices."""

from poolmgr.batch.delivery import notices, reports
from poolmgr.batch.delivery.dispatcher import OutboxDispatcher
from poolmgr.batch.server_base import LoopServer

LoopServer(lambda config: OutboxDispatcher(config, reports.HANDLERS | notices.HANDLERS))
