/* A camera, a worker and a viewer, in three processes that share each frame. */
#ifndef DEMO_PIPELINE_H
#define DEMO_PIPELINE_H

/* Runs it for a second and reports. Ends the process if the viewer sees anything wrong. */
void show_pipeline(void);

#endif
