from fissura.cli.main import main

main()
