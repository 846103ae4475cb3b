protoc = find_program('protoc', native: true)
schemas = []
schema_headers = []
schema_targets = []
foreach name : ['reel_tensor', 'reel_checkpoint', 'reel_events', 'reel_graph', 'reel_onnx']
  generated = custom_target(input: name + '.proto', output: [name + '.pb.cc', name + '.pb.h'],
    depend_files: 'reel_tensor.proto',
    command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--cpp_out=@OUTDIR@', '@INPUT@'])
  schemas += generated[0]
  schema_headers += generated[1]
  schema_targets += generated
endforeach
