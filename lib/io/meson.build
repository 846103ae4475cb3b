schemas = [custom_target(input: 'reel_checkpoint.proto',
  output: ['reel_checkpoint.pb.cc', 'reel_checkpoint.pb.h'],
  command: [find_program('protoc', native: true), '--proto_path=@CURRENT_SOURCE_DIR@', '--cpp_out=@OUTDIR@', '@INPUT@'])]
