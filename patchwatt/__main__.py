from patchwatt.cli.main import main

main()
