from patchwatt.ui.cli.main import main

main()
