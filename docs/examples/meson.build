foreach name : ['fashion_mnist', 'tour']
  set_variable(name, executable(name, name + '.cpp', dependencies: reel))
endforeach

# Their time goes to the library, so they are built the quickest way, and only when they are wanted.
quickly = {'dependencies': reel, 'override_options': ['optimization=0'], 'build_by_default': false}
foreach name : [
  'data_parallel', 'detection', 'eager_then_graph', 'evaluation', 'fine_tuning', 'flows', 'freeze', 'gan',
  'heat_equation', 'meta_learning', 'named_modules', 'onnx_fine_tuning', 'optimize_input',
  'policy_gradient', 'pruned_lstm', 'resume', 'slim_networks', 'slimming',
  'towers', 'variational',
]
  set_variable(name, executable(name, name + '.cpp', kwargs: quickly))
  test(name, get_variable(name), suite: 'examples', timeout: 300)
endforeach

# These need a download.
pretrained = []
foreach name : ['gpt2', 'resnet18']
  pretrained += executable(name, name + '.cpp', kwargs: quickly)
endforeach
