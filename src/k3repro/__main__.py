from k3repro.cli.main import main

main()
