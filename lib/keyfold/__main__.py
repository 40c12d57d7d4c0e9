from keyfold.cli import main

main()
