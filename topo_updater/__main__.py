from topo_updater.cli.main import main

raise SystemExit(main())
