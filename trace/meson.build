trace_parts = {
  'trace': files(
    'graph/copying.cpp', 'graph/fetches.cpp', 'graph/graph.cpp', 'graph/graph_state.cpp',
    'graph/known_sizes.cpp', 'graph/operation.cpp', 'graph/order.cpp', 'graph/subgraph.cpp',
    'graph/transcriber.cpp', 'plan/arena.cpp', 'plan/flow_runner.cpp', 'plan/lower.cpp',
    'plan/merge_duplicates.cpp', 'plan/plan.cpp', 'plan/remove_unused.cpp', 'plan/schedule.cpp',
    'session/freeze.cpp', 'session/saver.cpp', 'session/session.cpp', 'session/session_state.cpp',
    'session/trace.cpp', 'session/tracer.cpp',
  ),
}
