from spanward.cli.main import main

main()
