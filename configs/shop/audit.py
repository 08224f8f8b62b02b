import poolmgr


@poolmgr.service
def AUDIT(line: str) -> None:
    print(line)  # shown by `poolmgr logs audit`
