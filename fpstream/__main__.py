from fpstream.cli import main

main()
