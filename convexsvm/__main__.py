from convexsvm.cli.main import main

raise SystemExit(main())
