from foldline.cli import main

main()
