from fissura_yolo.cli import main

main()
