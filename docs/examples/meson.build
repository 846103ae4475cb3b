foreach name : ['fashion_mnist', 'tour']
  set_variable(name, executable(name, name + '.cpp', dependencies: reel))
endforeach
