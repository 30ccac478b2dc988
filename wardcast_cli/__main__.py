from wardcast_cli.main import main

main()
