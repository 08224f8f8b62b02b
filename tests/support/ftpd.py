"""python ftpd.py FOLDER PORT [CERTIFICATE]: an FTP server, which insists on TLS if it can."""

import logging
import sys

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler, TLS_FTPHandler
from pyftpdlib.servers import FTPServer

folder, port, *certificate = sys.argv[1:]
logging.basicConfig(level=logging.ERROR)
handler = TLS_FTPHandler if certificate else FTPHandler
handler.authorizer = DummyAuthorizer()
handler.authorizer.add_user("batch", "open-sesame", folder, perm="elradfmw")
handler.auth_failed_timeout = 0.01
if certificate:
    (handler.certfile,) = certificate
    handler.tls_control_required = handler.tls_data_required = True
server = FTPServer(("127.0.0.1", int(port)), handler)
print("listening", flush=True)
server.serve_forever()
