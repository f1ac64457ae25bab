from escadre.cli.main import main

main()
