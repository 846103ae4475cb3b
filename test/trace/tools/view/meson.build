# For `./dev check-all views`.
executable('debugged', 'debugged.cpp', dependencies: reel, override_options: ['optimization=0', 'debug=true'], build_by_default: false)
