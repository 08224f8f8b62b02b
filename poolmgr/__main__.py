from poolmgr.cli.main import main

main(prog_name="poolmgr")
