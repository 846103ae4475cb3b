trace_parts = {
  'trace': files(
    'graph/graph.cpp', 'graph/graph_state.cpp', 'graph/known_sizes.cpp',
    'plan/arena.cpp', 'plan/lower.cpp',
    'plan/merge_duplicates.cpp', 'plan/plan.cpp', 'plan/remove_unused.cpp', 'plan/schedule.cpp',
    'session/saver.cpp', 'session/session.cpp', 'session/trace.cpp', 'session/tracer.cpp',
  ),
}
